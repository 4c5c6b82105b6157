// What `tune` saves for a kind of device, in two text files that docs/tuning.md describes: the
// configurations that it found fastest, and the costs that it fitted. Each `device` here is as its
// driver describes it, with the shipped costs.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "gpu/plan/plan.hpp"

namespace tilemul::gpu {

class Tuning {
 public:
  // A missing file, one of a later version, and lines that make no sense here give no entries.
  explicit Tuning(const std::filesystem::path& file);

  std::optional<Config> find(const Task& task) const;

 private:
  std::map<std::string, Config> configs_;
};

// Empty if there is no cache folder.
std::filesystem::path tuning_file(const Description& device);
std::filesystem::path profile_file(const Description& device);

// Adds or replaces the task's line, and keeps all others. Throws if the file is not ours to change.
void save_tuning(const std::filesystem::path& file, const Task& task, const Config& config);

// Makes the folder. Throws if the file cannot be written, or is of a later version.
void prepare_to_save_profile(const Description& device);
void save_profile(const Description& device, const Costs& costs);

// With the saved costs, unless there are none or their file is ignored.
Description as_tuned(const Description& device);

// Says that the profile's file is used, or why it is ignored. Empty if there is no such file.
std::string profile_remark(const Description& device);

// Counts this process's saves, after which remembered plans are out of date.
std::int64_t tuning_generation();

// With the tuned configuration if it can still run, else with the cost model's.
Plan make_tuned_plan(const Task& task, const Description& device);

}  // namespace tilemul::gpu
