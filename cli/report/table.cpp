#include "report/table.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "strings.hpp"

namespace tilemul::cli {
namespace {

constexpr const char* columns =
    "{:<26} {:>8} {:>4} {:>8} {:>6} {:>5} {:>7}  {:<10} {:>8} {:>6}  {}\n";

std::string percent(double share) { return fmt::format("{:.0f}%", 100 * share); }

std::string describe_ratios(const Summary& summary) {
  return fmt::format("geometric mean {:.3f}x, worst {:.3f}x ({})", summary.geometric_mean,
                     summary.worst->ratio().value_or(0), summary.worst->product.name());
}

std::string describe_saving(const Summary& summary) {
  const double saved = summary.peer_seconds - summary.our_seconds;
  return fmt::format("total time {} against the best peers' {}: tilemul would {} {} ({})",
                     format_seconds(summary.our_seconds), format_seconds(summary.peer_seconds),
                     saved >= 0 ? "save" : "lose", format_seconds(std::abs(saved)),
                     percent(std::abs(saved) / summary.peer_seconds));
}

// What went wrong for each library, or kept every peer away.
std::string format_remarks(const Row& row) {
  std::string text;
  if (!row.ours.failure.empty()) text += "  tilemul is WRONG: " + row.ours.failure + "\n";
  for (const Timing& peer : row.peers) {
    if (!peer.failure.empty()) {
      text += fmt::format("  {} is wrong, and not counted: {}\n", peer.library, peer.failure);
    }
  }
  return text;
}

// One line for each peer and reason, however many rows it applies to.
std::string format_absences(const std::vector<const Row*>& rows) {
  std::map<std::string, std::map<std::string, int>> absences;
  for (const Row* row : rows) {
    for (const Timing& peer : row->peers) {
      if (!peer.skipped.empty()) ++absences[peer.skipped][peer.library];
    }
  }
  std::string text;
  for (const auto& [reason, peers] : absences) {
    std::vector<std::string> names;
    for (const auto& [name, count] : peers) names.push_back(fmt::format("{} ({})", name, count));
    text += fmt::format("  cases not run by {}: {}\n", join(names, ", "), reason);
  }
  return text;
}

}  // namespace

std::string describe_peer(const PeerInfo& peer) {
  std::string text = trim(peer.name + " " + peer.version);
  if (!peer.kernel.empty()) text += ", kernel " + peer.kernel;
  if (!peer.path.empty()) text += " (" + peer.path + ")";
  if (!peer.warning.empty()) text += "; WARNING: " + peer.warning;
  return printable(text);
}

std::string format_preamble(const Results& results) {
  std::string text = fmt::format("tilemul {} on {}: {} ({}{})\n", results.tilemul_version,
                                 results.device, printable(results.device_name), results.arch,
                                 results.driver.empty() ? "" : ", " + results.driver);
  std::vector<std::string> settings;
  for (const auto& [key, value] : results.method) {
    if (key != "description") settings.push_back(fmt::format("{}={}", key, value));
  }
  text += "method: " + join(settings, " ") + "\n";
  std::vector<std::string> limits;
  if (results.limits.gb_s > 0)
    limits.push_back("memory " + format_figure(results.limits.gb_s) + " GB/s");
  for (const auto& [dtype, rate] : results.limits.gflops) {
    limits.push_back(fmt::format("{} {} GFLOP/s", to_string(dtype), format_figure(rate)));
  }
  if (!limits.empty()) text += "measured limits: " + join(limits, ", ") + "\n";
  for (const PeerInfo& peer : results.peers) text += "peer: " + describe_peer(peer) + "\n";
  return text;
}

std::string format_heading(const std::string& suite) {
  return "\n" + fmt::format(columns, suite, "µs", "±", "GFLOP/s", "GB/s", "limit", "error",
                            "best peer", "µs", "ratio", "kernel");
}

std::string format_row(const Row& row, const Limits& limits) {
  const Timing& ours = row.ours;
  if (ours.us == 0) {
    return fmt::format(
        "{:<26} {}\n", row.product.name(),
        ours.failure.empty() ? "skipped: " + ours.skipped : "FAILED: " + ours.failure);
  }
  const Timing* peer = row.best_peer();
  const std::optional<double> share = limits.share(row);
  const std::optional<double> ratio = row.ratio();
  return fmt::format(columns, row.product.short_name(), format_figure(ours.us),
                     percent(ours.spread / 2), format_figure(row.gflops(ours)),
                     format_figure(row.gb_s(ours)), share ? percent(*share) : "-",
                     fmt::format("{:.1e}", ours.error),
                     peer != nullptr ? printable(peer->library) : "-",
                     peer != nullptr ? format_figure(peer->us) : "-",
                     ratio ? fmt::format("{:.2f}x", *ratio) : "-",
                     trim(ours.kernel + "  " +
                          trim(row.product.variant.name() + " " + row.product.label))) +
         format_remarks(row);
}

std::string format_suite_summary(const Results& results, const std::string& suite) {
  const std::vector<const Row*> rows = results.rows_of(suite);
  const Summary summary = summarise(rows);
  std::string text = format_absences(rows);
  if (summary.compared == 0) return text + suite + ": no peer to compare with\n";
  const std::string scope =
      summary.compared == std::ssize(rows)
          ? suite
          : fmt::format("{} ({} of {} cases)", suite, summary.compared, rows.size());
  text += fmt::format("{}: {}\n", scope, describe_ratios(summary));
  if (summary.peer_seconds > 0) text += fmt::format("{}: {}\n", scope, describe_saving(summary));
  return text;
}

std::string format_verdict(const Results& results) {
  std::vector<const Row*> rows;
  int wrong = 0;
  int measured = 0;
  for (const Row& row : results.rows) {
    rows.push_back(&row);
    if (!row.ours.failure.empty()) ++wrong;
    if (row.ours.counts()) ++measured;
  }
  const std::string start = results.complete ? "\nVerdict" : "\nVerdict (stopped early)";
  if (wrong != 0) return fmt::format("{}: FAILED in {} of {} cases\n", start, wrong, rows.size());
  if (measured == 0) return start + ": nothing was measured\n";
  const Summary summary = summarise(rows);
  if (summary.compared == 0)
    return start + ": every result is right; no peer ran to compare with\n";
  const bool weak = std::all_of(results.peers.begin(), results.peers.end(),
                                [](const PeerInfo& peer) { return !peer.warning.empty(); });
  return fmt::format(
      "{}: every result is right; faster than the best peer in {} of {} cases, {}{}\n", start,
      summary.wins, summary.compared, describe_ratios(summary),
      weak ? "; but no peer is at its best" : "");
}

}  // namespace tilemul::cli
