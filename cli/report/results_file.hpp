// Results as files. docs/formats.md describes them.
#pragma once

#include <string>

#include "report/results.hpp"

namespace tilemul::cli {

// Cases that have not been run.
void write_cases_json(const std::string& path, const std::vector<Case>& cases);

void write_results_json(const std::string& path, const Runs& runs);

// Refuses anything but a result file of a version that this program knows.
Runs read_results_json(const std::string& path);

// A line for each case, with a column for each peer's time.
void write_results_csv(const std::string& path, const Runs& runs);

}  // namespace tilemul::cli
