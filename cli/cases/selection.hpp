// The arguments with which a command is told its device, its cases and its options.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "arguments.hpp"
#include "cases/case.hpp"
#include "tilemul/tilemul.hpp"

namespace tilemul::cli {

// Returns what `parse` does, and puts the option's name before its refusal.
template <class Parse>
auto parse_option(const char* option, const Parse& parse) try {
  return parse();
} catch (const Error& error) {
  throw Error(error.code(), std::string(option) + ": " + error.what());
}

// `--device`.
class DeviceChoice {
 public:
  void declare(Command& command);

  // The named device, which must exist. Without a name, the first GPU that works and has all these
  // types, else the CPU.
  DeviceInfo resolve(const std::vector<DType>& dtypes = {}) const;

  bool names_gpu() const;

 private:
  std::string name_;
};

// Suites, shapes, `--shapes`, `--model`, `--tokens`, `--dtype`, `--layout`, `--seed`, `--list`, and
// an option for each field of a `Variant`.
class CaseChoice {
 public:
  void declare(Command& command);

  // The types that `--dtype` names.
  std::vector<DType> dtypes() const;

  // If nothing was named: `by_default`, or without those the `quick` suite.
  std::vector<Case> resolve(Backend backend, const std::vector<Case>& by_default = {}) const;

  // Prints the cases if `--list` asks for that, and says whether it did.
  bool list(const std::vector<Case>& cases) const;
  bool only_lists() const { return list_; }

  std::int64_t seed() const { return seed_; }

 private:
  // Adds each case in every type, layout and variant that was asked for, or else as it is.
  void add_variants(const std::vector<Case>& cases, CaseList& list) const;
  std::vector<Variant> variants_of(const Variant& own) const;
  std::vector<std::int64_t> tokens() const;

  std::vector<std::string> names_;
  std::string shapes_file_;
  std::string model_;
  std::string tokens_ = "1,512";
  std::vector<std::string> dtypes_;
  std::vector<std::string> layouts_;
  std::map<std::string, std::vector<std::string>> variants_;  // By field.
  bool bias_ = false;
  bool residual_ = false;
  bool gate_ = false;
  std::int64_t seed_ = 1;
  bool list_ = false;
};

// `--precision`, `--batch-invariant`, `--tile`, `--kernel` and `--threads`.
class OptionsChoice {
 public:
  void declare(Command& command, bool takes_several_thread_counts = false);
  Options resolve() const;  // With the first thread count.
  std::vector<int> thread_counts() const;

 private:
  std::string precision_ = "full";
  bool batch_invariant_ = false;
  std::string tile_;
  std::string kernel_ = "auto";
  std::string threads_ = "0";
  bool takes_several_ = false;
};

}  // namespace tilemul::cli
