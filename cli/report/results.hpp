// What a benchmark found: all that is needed to print, plot or compare it on another machine.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cases/case.hpp"

namespace tilemul::cli {

// One library on one case.
struct Timing {
  std::string library;
  std::string kernel{};
  double us = 0;             // The median time of a call; 0 if it did not run.
  double spread = 0;         // The rounds' interquartile range, over the median.
  double error = 0;          // Relative, in the 2-norm, against a reference in higher precision.
  double largest_error = 0;  // Absolute.
  std::string failure{};     // How its result was wrong.
  std::string skipped{};     // Why it did not run.

  bool counts() const { return us > 0 && failure.empty(); }
};

struct Row {
  Case product;
  Timing ours{"tilemul"};
  std::vector<Timing> peers{};

  const Timing* timing_of(const std::string& peer) const;  // Null unless it counts.
  const Timing* best_peer() const;                         // Null if none counts.
  std::optional<double> ratio() const;                     // The best peer's time over ours.
  double gflops(const Timing& timing) const { return product.flops() / timing.us * 1e-3; }
  double gb_s(const Timing& timing) const { return product.bytes() / timing.us * 1e-3; }
};

struct PeerInfo {
  std::string name;
  std::string version{};
  std::string kernel{};   // The set of kernels that it chose for this machine.
  std::string path{};     // Shown, but not saved: results are for sharing.
  std::string warning{};  // Why beating it proves little. Starts with "outdated" or "generic".
};

// What the device was measured to be capable of. Absent figures are 0, or not in the map.
struct Limits {
  double gb_s = 0;
  std::map<DType, double> gflops{};
  bool of_cpu = false;  // Its operands may stay in a cache, whose bandwidth is not measured.

  double gflops_of(DType dtype) const;

  // The case's time at the lower of the two roofs. Empty if the roof above it was not measured.
  std::optional<double> least_us(const Case& product) const;

  // A row that is faster than that shows that the probes fell short, and has no share.
  bool is_beaten_by(const Row& row) const;
  std::optional<double> share(const Row& row) const;
};

struct Results {
  std::string tilemul_version;
  std::string date;  // ISO 8601, in UTC.
  std::string device;
  std::string device_name;
  std::string arch;
  std::string driver;
  std::map<std::string, std::string> method;  // The settings, and how a time was taken.
  std::vector<PeerInfo> peers;
  Limits limits;
  std::vector<Row> rows;
  bool complete = true;  // False if the run stopped early.

  // In order of appearance.
  std::vector<std::string> suites() const;
  std::vector<const Row*> rows_of(const std::string& suite) const;

  std::string threads() const;  // Empty for a GPU.
};

// What one command found, and one file holds: a run for each thread count. It is never empty.
using Runs = std::vector<Results>;

// The ratios of the rows that have one.
struct Summary {
  int compared = 0;
  int wins = 0;
  double geometric_mean = 0;
  const Row* worst = nullptr;
  // Over those rows, each call as often as its workload makes it.
  double our_seconds = 0;
  double peer_seconds = 0;
};

Summary summarise(const std::vector<const Row*>& rows);

}  // namespace tilemul::cli
