#include "report/results_file.hpp"

#include <fmt/core.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "output.hpp"

namespace tilemul::cli {
namespace {

constexpr const char* format_name = "tilemul-bench";
constexpr int format_version = 1;

// Digits below the noise would only make the file longer.
double rounded(double value, int digits) {
  return std::strtod(fmt::format("{:.{}g}", value, digits).c_str(), nullptr);
}

void add_text(Json& object, const char* key, const std::string& text) {
  if (!text.empty()) object[key] = text;
}

void add_timing(Json& object, const Timing& timing) {
  if (timing.us > 0) {
    object["us"] = rounded(timing.us, 5);
    object["spread"] = rounded(timing.spread, 2);
    if (std::isfinite(timing.error)) object["error"] = rounded(timing.error, 2);
  }
  add_text(object, "kernel", timing.kernel);
  add_text(object, "failure", timing.failure);
  add_text(object, "skipped", timing.skipped);
}

Json to_json(const Row& row) {
  const Case& product = row.product;
  Json object{{"suite", product.suite},   {"dtype", to_string(product.dtype)},
              {"layout", product.layout}, {"m", product.m},
              {"n", product.n},           {"k", product.k}};
  if (product.batch != 1) object["batch"] = product.batch;
  if (product.count != 0) object["count"] = product.count;
  add_text(object, "label", product.label);
  add_timing(object, row.ours);
  if (row.ours.counts()) {
    object["largest_error"] = rounded(row.ours.largest_error, 2);
    object["gflops"] = rounded(row.gflops(row.ours), 4);
    object["gb_s"] = rounded(row.gb_s(row.ours), 4);
  }
  if (const auto ratio = row.ratio()) object["ratio"] = rounded(*ratio, 4);
  Json& peers = object["peers"] = Json::object();
  for (const Timing& peer : row.peers) add_timing(peers[peer.library], peer);
  return object;
}

Json to_json(const PeerInfo& peer) {
  Json object{{"name", peer.name}, {"version", peer.version}};
  add_text(object, "kernel", peer.kernel);
  add_text(object, "warning", peer.warning);
  return object;
}

Json to_json(const Limits& limits) {
  Json object{{"gb_s", rounded(limits.gb_s, 4)}, {"gflops", Json::object()}};
  for (const auto& [dtype, rate] : limits.gflops) {
    object["gflops"][std::string(to_string(dtype))] = rounded(rate, 4);
  }
  return object;
}

Json summary_json(const Results& results) {
  Json suites = Json::array();
  for (const std::string& suite : results.suites()) {
    const Summary summary = summarise(results.rows_of(suite));
    if (summary.compared == 0) continue;
    Json object{{"suite", suite},
                {"compared", summary.compared},
                {"geometric_mean", rounded(summary.geometric_mean, 4)},
                {"worst", rounded(summary.worst->ratio().value_or(0), 4)}};
    if (summary.peer_seconds > 0) {
      object["seconds"] = rounded(summary.our_seconds, 5);
      object["peer_seconds"] = rounded(summary.peer_seconds, 5);
    }
    suites.push_back(object);
  }
  return suites;
}

}  // namespace

void write_results_json(const std::string& path, const Results& results) {
  Json file{{"format", format_name},
            {"version", format_version},
            {"tilemul", results.tilemul_version},
            {"date", results.date},
            {"device",
             {{"id", results.device},
              {"name", results.device_name},
              {"arch", results.arch},
              {"driver", results.driver}}},
            {"method", results.method},
            {"peers", Json::array()},
            {"limits", to_json(results.limits)},
            {"complete", results.complete},
            {"summary", summary_json(results)},
            {"rows", Json::array()}};
  for (const PeerInfo& peer : results.peers) file["peers"].push_back(to_json(peer));
  for (const Row& row : results.rows) file["rows"].push_back(to_json(row));
  write_json(path, file);
}

}  // namespace tilemul::cli
