#include "output.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "core/text.hpp"
#include "runtime/files.hpp"
#include "strings.hpp"

namespace tilemul::cli {
namespace {

std::string last_error() { return std::generic_category().message(errno); }

// A name from a device or a file need not be UTF-8.
std::string on_one_line(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string element_per_line(const Json& value, const std::string& indent) {
  if (!value.is_array() || value.empty() || !value.front().is_structured()) {
    return on_one_line(value);
  }
  std::vector<std::string> lines;
  for (const Json& element : value) lines.push_back(indent + " " + on_one_line(element));
  return "[\n" + join(lines, ",\n") + "\n" + indent + "]";
}

}  // namespace

void print_note(std::string_view text) {
  std::fflush(stdout);
  std::vector<std::string> lines = split(text, '\n');  // A compiler's log has several.
  for (std::string& line : lines) line = printable(line);
  std::fputs(("tilemul: " + join(lines, "\n") + "\n").c_str(), stderr);
}

void check_output_path(std::string_view option, const std::string& path) {
  if (path.empty() || path == "-") return;
  std::error_code ignored;
  const std::filesystem::file_status status = std::filesystem::status(path, ignored);
  if (is_directory(status)) refuse(option, " is '", path, "', which is a folder; name a file");
  const std::string tested =
      exists(status) ? path : (std::filesystem::path(path).parent_path() / ".").string();
  if (access(tested.c_str(), W_OK) != 0) {
    const std::string cause = errno == ENOENT ? "its folder does not exist" : last_error();
    refuse(option, " is '", path, "', which cannot be written: ", cause);
  }
}

void make_output_folder(std::string_view option, const std::string& path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  if (error || access(path.c_str(), W_OK) != 0) {
    refuse(option, " is '", path,
           "', which cannot be used as a folder: ", error ? error.message() : last_error());
  }
}

void write_output(const std::string& path, std::string_view text, std::string_view more) {
  if (path != "-") return replace_file(path, {text, more});
  for (const std::string_view part : {text, more}) {
    if (!part.empty()) std::fwrite(part.data(), 1, part.size(), stdout);
  }
  flush_standard_output();
}

void write_json(const std::string& path, const Json& value) {
  if (!value.is_object()) return write_output(path, element_per_line(value, ""), "\n");
  std::vector<std::string> members;
  for (const auto& [key, member] : value.items()) {
    members.push_back(fmt::format(" {}: {}", on_one_line(key), element_per_line(member, " ")));
  }
  write_output(path, "{\n" + join(members, ",\n"), "\n}\n");
}

void flush_standard_output() {
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
    fail(ErrorCode::runtime_failure, "cannot write to standard output: ", last_error());
  }
}

}  // namespace tilemul::cli
