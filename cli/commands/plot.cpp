// `tilemul plot`: draws saved results, on any machine.
#include <algorithm>
#include <filesystem>

#include "commands/commands.hpp"
#include "output.hpp"
#include "plot/plotter.hpp"
#include "report/results_file.hpp"

namespace tilemul::cli {
namespace {

struct PlotArguments {
  std::vector<std::string> files;
  std::string folder;
  std::vector<std::string> formats;
};

// The file's stem, or its whole path if another has that stem too. A lone file needs none.
std::string legend_name(const std::vector<std::string>& files, std::size_t index) {
  const auto stem = [](const std::string& file) {
    return std::filesystem::path(file).stem().string();
  };
  if (files.size() == 1) return "";
  const std::string& file = files[index];
  return std::ranges::count(files, stem(file), stem) == 1 ? stem(file) : file;
}

ExitCode plot(const PlotArguments& arguments) {
  std::vector<Runs> files;
  files.reserve(arguments.files.size());
  for (const std::string& file : arguments.files) files.push_back(read_results_json(file));
  Plotter plotter("--output", arguments.folder, arguments.formats);
  std::vector<NamedRun> all;
  for (std::size_t i = 0; i < files.size(); ++i) {
    const std::vector<std::string> paths = plotter.draw(files[i]);
    if (paths.empty()) print_note(arguments.files[i] + " has no measured row to draw");
    for (const std::string& path : paths) print(path + "\n");
    std::ranges::move(name_runs(files[i], legend_name(arguments.files, i)),
                      std::back_inserter(all));
  }
  for (const std::string& path : plotter.draw_together(all)) print(path + "\n");
  return success;
}

}  // namespace

void add_plot(Command& program) {
  Command command = program.subcommand("plot", "Draw saved benchmark results, through gnuplot");
  auto& arguments = command.on_run(plot);
  command
      .add("RESULTS", arguments.files, "Files from bench --json; several are also drawn together")
      .required();
  command.add("-o,--output DIR", arguments.folder, "The folder for the pictures").required();
  Plotter::declare_formats(command, arguments.formats);
}

}  // namespace tilemul::cli
