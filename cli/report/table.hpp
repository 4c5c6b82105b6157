// A benchmark's results as text for people. Each function returns whole lines.
#pragma once

#include <string>

#include "report/results.hpp"

namespace tilemul::cli {

// Such as "OpenBLAS 0.3.30, kernel SkylakeX", with its file and any warning.
std::string describe_peer(const PeerInfo& peer);

// The device, the method and the peers.
std::string format_preamble(const Results& results);

std::string format_heading(const std::string& suite);
std::string format_row(const Row& row, const Limits& limits);

// The geometric mean and the worst ratio, and for a user's workload the time saved.
std::string format_suite_summary(const Results& results, const std::string& suite);

std::string format_verdict(const Results& results);

}  // namespace tilemul::cli
