// `tilemul compare`: what changed between two benchmark runs, beyond their noise.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "commands/commands.hpp"
#include "output.hpp"
#include "report/results_file.hpp"
#include "strings.hpp"
#include "tools/support.hpp"

namespace tilemul::cli {
namespace {

// Whole runs on a shared machine drift by up to this factor. A peer that changed by more is taken
// to have changed by this much.
constexpr double largest_drift = 1.35;

struct CompareArguments {
  std::string old_file;
  std::string new_file;
  std::int64_t threshold_percent = 5;
  std::string json;
};

struct Change {
  const Row* before;
  const Row* after;
  std::string threads{};  // If the files have several counts.
  std::string verdict{};  // "slower", "faster", "wrong", "skipped", "mended", or empty for none.
  double factor = 0;      // New time over old; 0 unless both were measured.

  std::string name() const {
    return after->product.name() + (threads.empty() ? "" : " threads=" + threads);
  }

  bool is_regression() const {
    return verdict == "slower" || verdict == "wrong" || verdict == "skipped";
  }
};

// How the machine itself changed, going by the best peer, if both runs had the same build of it.
double drift_of_peer(const Results& old_run, const Results& new_run, const Change& change) {
  const Timing* before = change.before->best_peer();
  const Timing* after = before != nullptr ? change.after->timing_of(before->library) : nullptr;
  if (after == nullptr) return 1;
  const auto build_in = [&](const Results& run) {
    for (const PeerInfo& peer : run.peers) {
      if (peer.name == before->library) return peer.version + " " + peer.kernel;
    }
    return std::string();
  };
  if (build_in(old_run) != build_in(new_run)) return 1;
  return std::clamp(after->us / before->us, 1 / largest_drift, largest_drift);
}

// The same, going by the roof above the case. Operands in a CPU's cache follow the cores' rate.
double drift_of_limits(const Limits& before, const Limits& after, const Case& product) {
  const std::optional<double> old_us = before.least_us(product);
  const std::optional<double> new_us = after.least_us(product);
  if (old_us && new_us) return *new_us / *old_us;
  const double old_rate = before.gflops_of(product.dtype);
  const double new_rate = after.gflops_of(product.dtype);
  return old_rate > 0 && new_rate > 0 ? old_rate / new_rate : 1;
}

Change judge(const Results& old_run, const Results& new_run, Change change, double threshold) {
  const Timing& before = change.before->ours;
  const Timing& after = change.after->ours;
  if (!after.failure.empty()) {
    change.verdict = "wrong";
  } else if (before.counts() != after.counts()) {
    change.verdict = after.counts() ? "mended" : "skipped";
  } else if (after.counts()) {
    change.factor = after.us / before.us;
    const double noise = 1 + std::max(threshold, before.spread + after.spread);
    const auto [least_drift, most_drift] =
        std::minmax({1.0, drift_of_peer(old_run, new_run, change),
                     drift_of_limits(old_run.limits, new_run.limits, change.after->product)});
    if (change.factor > most_drift * noise) change.verdict = "slower";
    if (change.factor < least_drift / noise) change.verdict = "faster";
  }
  return change;
}

// A case pairs with the same one in its own suite, or else in any.
std::vector<Change> compare_runs(const Results& old_run, const Results& new_run, double threshold) {
  std::map<std::string, const Row*> old_rows;
  for (const Row& row : old_run.rows) {
    old_rows.emplace(row.product.suite + " " + row.product.name(), &row);
    old_rows.emplace(row.product.name(), &row);
  }
  std::vector<Change> changes;
  for (const Row& row : new_run.rows) {
    auto match = old_rows.find(row.product.suite + " " + row.product.name());
    if (match == old_rows.end()) match = old_rows.find(row.product.name());
    if (match != old_rows.end())
      changes.push_back(judge(old_run, new_run, {match->second, &row}, threshold));
  }
  return changes;
}

// The other run's cases that `run` lacks because it stopped early. Says so if it did.
std::set<std::string> unreached_cases(const Results& run, const std::string& path,
                                      const Results& other) {
  std::set<std::string> names;
  if (run.complete) return names;
  for (const Row& row : other.rows) names.insert(row.product.name());
  for (const Row& row : run.rows) names.erase(row.product.name());
  print_note(concat(path, " is incomplete: its run stopped early, and lacks ", names.size(),
                    " of the other's cases"));
  return names;
}

void note_moved_limits(const Limits& before, const Limits& after, double threshold) {
  std::vector<std::string> moves;
  const auto add = [&](std::string_view name, double old_rate, double new_rate) {
    if (old_rate > 0 && new_rate > 0 && std::abs(new_rate / old_rate - 1) > threshold)
      moves.push_back(fmt::format("{} {:+.0f}%", name, 100 * (new_rate / old_rate - 1)));
  };
  add("memory", before.gb_s, after.gb_s);
  for (const auto& [dtype, rate] : before.gflops)
    add(to_string(dtype), rate, after.gflops_of(dtype));
  if (moves.empty()) return;
  print_note(concat("the machine's measured limits moved (", join(moves, ", "),
                    "); a case that moved as much is not counted"));
}

void note_different_conditions(const Results& old_run, const Results& new_run, double threshold) {
  std::map<std::string, std::pair<std::string, std::string>> conditions{
      {"device", {old_run.device_name, new_run.device_name}},
      {"driver", {old_run.driver, new_run.driver}}};
  for (const auto& [key, value] : old_run.method) conditions[key].first = value;
  for (const auto& [key, value] : new_run.method) conditions[key].second = value;
  if (const auto [before, after] = conditions["calls"];
      !before.empty() && !after.empty() && before != after) {
    print_note(
        concat("the old run's calls were ", quote(before), " and the new run's ", quote(after),
               ", so their times measure different things; give both runs the same --calls"));
    for (const char* implied : {"calls", "description"}) conditions.erase(implied);
  }
  note_moved_limits(old_run.limits, new_run.limits, threshold);
  for (const auto& [key, values] : conditions) {
    if (values.first == values.second) continue;
    print_note(concat("the runs differ in ", printable(key), ": ", quote(values.first), " and ",
                      quote(values.second)));
  }
}

std::string format_change(const Change& change) {
  const auto time = [](const Row* row) {
    return row->ours.us > 0 ? format_figure(row->ours.us) : "-";
  };
  const Timing& before = change.before->ours;
  const Timing& after = change.after->ours;
  std::string remark = after.failure + after.skipped;
  if (remark.empty() && before.kernel != after.kernel)
    remark = before.kernel + " -> " + after.kernel;
  return trim(fmt::format(
             "{:<28} {:>9} {:>9} {:>8}  {:<7}  {}", change.name(), time(change.before),
             time(change.after),
             change.factor > 0 ? fmt::format("{:+.1f}%", 100 * (change.factor - 1)) : "-",
             change.verdict, printable(remark))) +
         "\n";
}

std::size_t count_rows(const Runs& runs) {
  std::size_t rows = 0;
  for (const Results& run : runs) rows += run.rows.size();
  return rows;
}

std::string format_report(const std::vector<Change>& changes, const Runs& old_runs,
                          const Runs& new_runs) {
  std::string lines;
  int regressions = 0;
  int improvements = 0;
  int timed = 0;
  double logarithms = 0;
  for (const Change& change : changes) {
    if (change.factor > 0) {
      logarithms += std::log(change.factor);
      ++timed;
    }
    if (change.verdict.empty()) continue;
    ++(change.is_regression() ? regressions : improvements);
    lines += format_change(change);
  }
  if (!lines.empty()) {
    lines =
        fmt::format("{:<28} {:>9} {:>9} {:>8}\n{}\n", "case", "old µs", "new µs", "time", lines);
  }
  return fmt::format(
      "{}{} cases in common (of {} and {}): {} worse, {} better, {} within the noise; "
      "time {:+.1f}% by geometric mean\n",
      lines, changes.size(), count_rows(old_runs), count_rows(new_runs), regressions, improvements,
      std::ssize(changes) - regressions - improvements,
      100 * std::expm1(logarithms / std::max(timed, 1)));
}

ExitCode compare(const CompareArguments& arguments) {
  const Runs old_runs = read_results_json(arguments.old_file);
  const Runs new_runs = read_results_json(arguments.new_file);
  const double threshold = static_cast<double>(arguments.threshold_percent) / 100;
  const bool by_threads = old_runs.size() > 1 || new_runs.size() > 1;
  std::vector<Change> changes;
  std::set<std::string> missing;
  for (const Results& new_run : new_runs) {
    const auto old_run = by_threads
                             ? std::ranges::find(old_runs, new_run.threads(), &Results::threads)
                             : old_runs.begin();
    if (old_run == old_runs.end()) continue;
    for (const Change& change : compare_runs(*old_run, new_run, threshold))
      changes.emplace_back(change).threads = by_threads ? new_run.threads() : "";
    missing.merge(unreached_cases(*old_run, arguments.old_file, new_run));
    missing.merge(unreached_cases(new_run, arguments.new_file, *old_run));
    if (!changes.empty() || !missing.empty())
      note_different_conditions(*old_run, new_run, threshold);
  }
  if (changes.empty() && missing.empty()) {
    refuse(arguments.old_file, " and ", arguments.new_file,
           " have no case in common; compare runs of the same suites",
           by_threads ? " and thread counts" : "");
  }
  const bool regressed = !missing.empty() || std::any_of(changes.begin(), changes.end(),
                                                         std::mem_fn(&Change::is_regression));
  Json cases = Json::array();
  for (const Change& change : changes) {
    cases.push_back({{"case", change.name()},
                     {"old_us", change.before->ours.us},
                     {"new_us", change.after->ours.us},
                     {"change", change.verdict.empty() ? "none" : change.verdict}});
  }
  write_result(format_report(changes, old_runs, new_runs), arguments.json,
               {{"format", "tilemul-compare"},
                {"version", 1},
                {"regressed", regressed},
                {"missing", missing},
                {"cases", cases}});
  return regressed ? failed : success;
}

}  // namespace

void add_compare(Command& program) {
  Command command =
      program.subcommand("compare", "Show what changed between two runs; exit 1 on a regression");
  auto& arguments = command.on_run(compare);
  command.add("OLD", arguments.old_file, "A file from bench --json").required();
  command.add("NEW", arguments.new_file, "Likewise").required();
  command.add("--threshold", arguments.threshold_percent, 0, 1000,
              "The smallest change that counts, in percent; default: 5");
  command.add_json(arguments.json);
}

}  // namespace tilemul::cli
