// Draws results into a folder.
#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <vector>

#include "arguments.hpp"
#include "plot/pictures.hpp"
#include "report/results.hpp"

namespace tilemul::cli {

// Each run of a file, by the file's `name`, which may be empty, and its thread count if they
// differ.
std::vector<NamedRun> name_runs(const Runs& runs, const std::string& name);

class Plotter {
 public:
  static void declare_formats(Command& command, std::vector<std::string>& formats);

  // Creates the folder, which was given as `option`. With no formats, pictures are PDF.
  Plotter(std::string_view option, const std::string& folder,
          const std::vector<std::string>& formats);

  // These return the paths that they wrote. If an earlier call used a name, it gets a number.
  std::vector<std::string> draw(const Runs& runs);  // Each on its own.
  std::vector<std::string> draw_together(const std::vector<NamedRun>& runs);
  std::string save_results(const Runs& runs);

 private:
  void write(const std::vector<Picture>& pictures, const std::string& prefix,
             std::vector<std::string>& paths);
  std::string fresh_path(const std::string& stem, std::string_view extension);

  std::filesystem::path folder_;
  std::set<std::string> formats_;
  std::set<std::string> used_;
};

}  // namespace tilemul::cli
