// Finds files, reads them whole, and writes them so that they appear whole or not at all.
#pragma once

#include <filesystem>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tilemul {

// The existing paths that match a shell pattern, last in name order first.
std::vector<std::string> expand_pattern(const std::string& pattern);

// Empty if the file cannot be read.
std::optional<std::string> read_file(const std::filesystem::path& path);

// Writes to an open descriptor. False, with `errno` set, if that fails.
bool write_all(int file, std::string_view bytes);

// Writes the parts to a temporary file beside `path`, flushes it to disk and renames it. On failure
// it throws, and an existing file is as it was. An existing file keeps its permissions, a symbolic
// link is followed, and a device or a pipe is written in place.
void replace_file(const std::filesystem::path& path, std::initializer_list<std::string_view> parts);

// Whether `replace_file` made this file. One stays behind when its process is killed.
bool is_temporary_file(const std::filesystem::path& path);

// Creates a missing folder, for its owner alone, and any missing parents. Throws on failure.
void make_private_directory(const std::filesystem::path& path);

}  // namespace tilemul
