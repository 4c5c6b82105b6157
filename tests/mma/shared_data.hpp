// Reads the outside data beside the repository, which tests skip without.
#pragma once

#include <array>
#include <cstdio>
#include <memory>
#include <string>
#include <vector>

namespace tilemul::test {

using Row = std::vector<std::string>;

inline Row split(const std::string& text, char separator) {
  Row fields(1);
  for (const char letter : text) {
    if (letter == separator) {
      fields.emplace_back();
    } else if (letter != '\r' && letter != '\n') {
      fields.back() += letter;
    }
  }
  return fields;
}

// The rows below the header of a CSV file, which may be compressed. Empty if it is missing.
inline std::vector<Row> shared_table(const std::string& name) {
  const std::string command = "gzip -dcf 2>/dev/null '" TILEMUL_SHARED_DATA "/" + name + "'";
  // NOLINTNEXTLINE(cert-env33-c): gzip spares the tests a library
  const std::unique_ptr<FILE, int (*)(FILE*)> pipe(popen(command.c_str(), "r"), pclose);
  std::vector<Row> rows;
  std::array<char, 1024> line{};
  while (pipe && std::fgets(line.data(), line.size(), pipe.get()) != nullptr) {
    rows.push_back(split(line.data(), ','));
  }
  if (!rows.empty()) rows.erase(rows.begin());
  return rows;
}

}  // namespace tilemul::test
