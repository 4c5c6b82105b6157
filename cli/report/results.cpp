#include "report/results.hpp"

#include <algorithm>
#include <cmath>

#include "strings.hpp"

namespace tilemul::cli {

const Timing* Row::timing_of(const std::string& peer) const {
  for (const Timing& timing : peers) {
    if (timing.library == peer && timing.counts()) return &timing;
  }
  return nullptr;
}

const Timing* Row::best_peer() const {
  const Timing* best = nullptr;
  for (const Timing& peer : peers) {
    if (peer.counts() && (best == nullptr || peer.us < best->us)) best = &peer;
  }
  return best;
}

std::optional<double> Row::ratio() const {
  const Timing* peer = best_peer();
  if (peer == nullptr || !ours.counts()) return std::nullopt;
  return peer->us / ours.us;
}

double Limits::gflops_of(DType dtype) const {
  return gflops.contains(dtype) ? gflops.at(dtype) : 0;
}

std::optional<double> Limits::least_us(const Case& product) const {
  constexpr double large_last_level_cache = 64 << 20;
  const double rate = gflops_of(product.dtype);
  if (rate <= 0 || gb_s <= 0) return std::nullopt;
  const double by_memory = product.bytes() / gb_s * 1e-3;
  const double by_rate = product.flops() / rate * 1e-3;
  if (of_cpu && by_memory > by_rate && product.bytes() <= large_last_level_cache)
    return std::nullopt;
  // A CPU multiplies int8 activations by other instructions than those whose rate was measured.
  const bool on_integers = product.variant.quantization.activations == ActivationFormat::int8;
  if (of_cpu && by_rate > by_memory && on_integers) return std::nullopt;
  return std::max(by_memory, by_rate);
}

bool Limits::is_beaten_by(const Row& row) const {
  return row.ours.counts() && row.ours.us < least_us(row.product).value_or(0);
}

std::optional<double> Limits::share(const Row& row) const {
  const std::optional<double> least = least_us(row.product);
  if (!least || !row.ours.counts() || is_beaten_by(row)) return std::nullopt;
  return *least / row.ours.us;
}

std::string Results::threads() const {
  return method.contains("threads") ? method.at("threads") : "";
}

std::vector<std::string> Results::suites() const {
  std::vector<std::string> names;
  for (const Row& row : rows) append_if_new(names, row.product.suite);
  return names;
}

std::vector<const Row*> Results::rows_of(const std::string& suite) const {
  std::vector<const Row*> chosen;
  for (const Row& row : rows) {
    if (row.product.suite == suite) chosen.push_back(&row);
  }
  return chosen;
}

Summary summarise(const std::vector<const Row*>& rows) {
  Summary summary;
  double logarithms = 0;
  for (const Row* row : rows) {
    const std::optional<double> ratio = row->ratio();
    if (!ratio) continue;
    ++summary.compared;
    if (*ratio >= 1) ++summary.wins;
    logarithms += std::log(*ratio);
    if (summary.worst == nullptr || ratio < summary.worst->ratio()) summary.worst = row;
    const double seconds = static_cast<double>(row->product.count) * row->ours.us * 1e-6;
    summary.our_seconds += seconds;
    summary.peer_seconds += seconds * *ratio;
  }
  if (summary.compared != 0) summary.geometric_mean = std::exp(logarithms / summary.compared);
  return summary;
}

}  // namespace tilemul::cli
