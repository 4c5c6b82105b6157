// The start of a .npy file: a magic string, a version, a length, and a Python dictionary.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "formats/input_file.hpp"

namespace tilemul::cli {

struct NpyHeader {
  std::string descr;  // Byte order, kind and size, such as "<f4".
  bool fortran_order = false;
  std::vector<std::int64_t> shape{};
  std::int64_t data_offset = 0;
};

// Leaves the file at its data. Refuses a malformed header and a structured type.
NpyHeader read_npy_header(InputFile& file);

// In version 1, padded as NumPy pads it.
std::string format_npy_header(const NpyHeader& header);

}  // namespace tilemul::cli
