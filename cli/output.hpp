// Where the program's results and remarks go.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

namespace tilemul::cli {

using Json = nlohmann::ordered_json;

// One line on standard error.
void print_note(std::string_view text);

// Refuses a path that `write_output` could not write, before time is spent on its contents.
void check_output_path(std::string_view option, const std::string& path);

// Creates the folder if it is missing. Refuses one that cannot be written.
void make_output_folder(std::string_view option, const std::string& path);

// The file appears whole or not at all. "-" is standard output.
void write_output(const std::string& path, std::string_view text, std::string_view more = {});

// Lays the value out with one member, or one element of a member, on each line.
void write_json(const std::string& path, const Json& value);

// Throws if anything that was printed could not be written.
void flush_standard_output();

}  // namespace tilemul::cli
