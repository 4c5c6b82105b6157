#include "plot/plotter.hpp"

#include <cctype>

#include "output.hpp"
#include "report/results_file.hpp"
#include "strings.hpp"
#include "tools/support.hpp"

namespace tilemul::cli {
namespace {

// Letters, digits and inner hyphens; each run of anything else is one underscore.
std::string as_file_name(const std::string& text) {
  constexpr std::size_t longest = 80;
  std::string name;
  for (const char c : replace_all(replace_all(text, "(R)", ""), "(TM)", "").substr(0, longest)) {
    const bool in_word = !name.empty() && name.back() != '_';
    if (std::isalnum(static_cast<unsigned char>(c)) != 0 || (c == '-' && in_word)) {
      name += c;
    } else if (in_word) {
      name += '_';
    }
  }
  if (name.ends_with('_')) name.pop_back();
  return name.empty() ? "device" : name;
}

}  // namespace

std::vector<NamedRun> name_runs(const Runs& runs, const std::string& name) {
  if (runs.size() == 1) return {{name, &runs.front()}};
  std::vector<NamedRun> named;
  for (const Results& run : runs) {
    const std::string threads = run.threads() + (run.threads() == "1" ? " thread" : " threads");
    named.push_back({name.empty() ? threads : concat(name, ", ", threads), &run});
  }
  return named;
}

void Plotter::declare_formats(Command& command, std::vector<std::string>& formats) {
  command.add("--format F,...", formats, "Pictures as pdf (the default), png or svg");
}

Plotter::Plotter(std::string_view option, const std::string& folder,
                 const std::vector<std::string>& formats)
    : folder_(folder) {
  for (const std::string& name : formats) formats_.insert(parse_picture_format(name));
  if (formats_.empty()) formats_.insert("pdf");
  make_output_folder(option, folder);
}

std::string Plotter::fresh_path(const std::string& stem, std::string_view extension) {
  std::string name = concat(stem, ".", extension);
  for (int i = 2; !used_.insert(name).second; ++i) name = concat(stem, "_", i, ".", extension);
  return folder_ / name;
}

void Plotter::write(const std::vector<Picture>& pictures, const std::string& prefix,
                    std::vector<std::string>& paths) {
  for (const Picture& picture : pictures) {
    for (const std::string& format : formats_) {
      paths.push_back(fresh_path(as_file_name(prefix) + "_" + as_file_name(picture.name), format));
      write_output(paths.back(), render(picture, format));
    }
  }
}

std::vector<std::string> Plotter::draw(const Runs& runs) {
  std::vector<std::string> paths;
  for (const auto& [name, results] : name_runs(runs, ""))
    write(make_pictures(*results), results->device_name + " " + name, paths);
  return paths;
}

std::vector<std::string> Plotter::draw_together(const std::vector<NamedRun>& runs) {
  std::vector<std::string> paths;
  write(make_joint_pictures(runs), "together", paths);
  return paths;
}

std::string Plotter::save_results(const Runs& runs) {
  const std::string name = runs.front().device_name + " " + join(runs.front().suites(), " ");
  std::string path = fresh_path(as_file_name(name), "json");
  write_results_json(path, runs);
  return path;
}

}  // namespace tilemul::cli
