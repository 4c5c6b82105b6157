#include "report/results_file.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

#include "formats/csv.hpp"
#include "formats/json_file.hpp"
#include "output.hpp"
#include "strings.hpp"
#include "tools/support.hpp"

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

Json to_json(const Case& product) {
  Json object{{"suite", product.suite},   {"dtype", to_string(product.dtype)},
              {"layout", product.layout}, {"m", product.m},
              {"n", product.n},           {"k", product.k}};
  if (product.batch != 1) object["batch"] = product.batch;
  if (product.count != 0) object["count"] = product.count;
  add_text(object, "label", product.label);
  for (const char* field : Variant::fields) {
    if (const std::string value = product.variant.get(field); !value.empty())
      object["variant"][field] = value;
  }
  return object;
}

Json to_json(const Row& row) {
  Json object = to_json(row.product);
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

// Parses a member's text, and names the member if that fails.
template <class Parse>
auto parse_member(const JsonObject& object, const std::string& key, const std::string& text,
                  const Parse& parse) try {
  return parse(text);
} catch (const Error& error) {
  object.refuse_member(key, error.what());
}

Timing read_timing(const JsonObject& object, const std::string& library) {
  return {.library = library,
          .kernel = object.text("kernel", ""),
          .us = object.number("us", 0),
          .spread = object.number("spread", 0),
          .error = object.number("error", 0),
          .largest_error = object.number("largest_error", 0),
          .failure = object.text("failure", ""),
          .skipped = object.text("skipped", "")};
}

Variant read_variant(const JsonObject& object) {
  Variant variant;
  for (const char* field : Variant::fields) {
    if (!object.has(field)) continue;
    parse_member(object, field, object.text(field),
                 [&](const std::string& text) { variant.set(field, text); });
  }
  return variant;
}

Row read_row(const JsonObject& object) {
  constexpr std::int64_t most = std::numeric_limits<std::int64_t>::max();
  Row row{{.suite = object.text("suite"),
           .dtype = parse_member(object, "dtype", object.text("dtype"), parse_type),
           .layout = parse_member(object, "layout", object.text("layout"), parse_layout),
           .m = object.integer("m", 1, most),
           .n = object.integer("n", 1, most),
           .k = object.integer("k", 1, most),
           .batch = object.integer("batch", 1, most, 1),
           .count = object.integer("count", 0, most, 0),
           .label = object.text("label", ""),
           .variant = read_variant(object.object("variant"))},
          read_timing(object, "tilemul")};
  // Only a case that was skipped may be one that has no operands, such as f64 in 4 bits.
  if (row.ours.us != 0)
    parse_member(object, "variant", "", [&](const std::string&) { return row.product.bytes(); });
  const JsonObject peers = object.object("peers");
  for (const std::string& name : peers.keys()) {
    row.peers.push_back(read_timing(peers.object(name), name));
  }
  return row;
}

Limits read_limits(const JsonObject& object, const std::string& device) {
  Limits limits{.gb_s = object.number("gb_s", 0), .of_cpu = device == "cpu"};
  const JsonObject rates = object.object("gflops");
  for (const std::string& name : rates.keys()) {
    limits.gflops[parse_member(rates, name, name, parse_type)] = rates.number(name);
  }
  return limits;
}

// `common` is all that the runs share.
Runs read_by_threads(const JsonObject& file, const Results& common) {
  const auto threads_of = [](const JsonObject& object) {
    return concat(object.integer("threads", 1, most_threads));
  };
  Runs runs;
  for (const JsonObject& limits : file.objects("limits_by_threads")) {
    if (std::ranges::count(runs, threads_of(limits), &Results::threads) != 0)
      limits.refuse_member("threads", "an earlier entry has that count");
    Results& run = runs.emplace_back(common);
    run.method["threads"] = threads_of(limits);
    run.limits = read_limits(limits, run.device);
  }
  if (runs.empty()) file.refuse_member("limits_by_threads", "it needs an entry");
  for (const JsonObject& row : file.objects("rows")) {
    const auto run = std::ranges::find(runs, threads_of(row), &Results::threads);
    if (run == runs.end()) row.refuse_member("threads", "limits_by_threads has no such count");
    run->rows.push_back(read_row(row));
  }
  return runs;
}

std::string csv_cells(const Results& results, const Row& row) {
  const Case& c = row.product;
  const Timing& timing = row.ours;
  const std::string figures =
      timing.us == 0 ? ",,,,"
                     : fmt::format("{:.5g},{:.2g},{:.6g},{:.5g},{:.2g}", timing.us, timing.spread,
                                   row.gflops(timing), row.gb_s(timing), timing.error);
  const Timing* peer = row.best_peer();
  const auto ratio = row.ratio();
  std::string problem = timing.failure.empty() ? "" : "wrong: " + timing.failure;
  if (!timing.skipped.empty()) problem = "skipped: " + timing.skipped;
  return fmt::format(
      "{},{},{},{},{},{},{},{},{},{},{},{},{},{}", csv_text_cell(results.device_name),
      csv_text_cell(c.suite), csv_text_cell(c.label), to_string(c.dtype), c.layout, c.batch, c.m,
      c.n, c.k, std::max<std::int64_t>(c.count, 1), csv_text_cell(timing.kernel), figures,
      ratio ? fmt::format("{},{:.5g},{:.4g}", csv_text_cell(peer->library), peer->us, *ratio)
            : ",,",
      csv_text_cell(problem));
}

}  // namespace

void write_cases_json(const std::string& path, const std::vector<Case>& cases) {
  Json file{{"format", "tilemul-cases"}, {"version", format_version}, {"cases", Json::array()}};
  for (const Case& product : cases) file["cases"].push_back(to_json(product));
  write_json(path, file);
}

void write_results_json(const std::string& path, const Runs& runs) {
  const Results& first = runs.front();
  Json file{{"format", format_name},
            {"version", format_version},
            {"tilemul", first.tilemul_version},
            {"date", first.date},
            {"device",
             {{"id", first.device},
              {"name", first.device_name},
              {"arch", first.arch},
              {"driver", first.driver}}},
            {"method", first.method},
            {"peers", Json::array()},
            {"limits", to_json(first.limits)},
            {"complete", runs.back().complete},
            {"summary", Json::array()},
            {"rows", Json::array()}};
  for (const PeerInfo& peer : first.peers) file["peers"].push_back(to_json(peer));
  std::vector<std::string> counts;
  for (const Results& run : runs) {
    counts.push_back(run.threads());
    const auto add = [&](const char* list, Json object) {
      if (runs.size() > 1) object["threads"] = std::stoi(run.threads());
      file[list].push_back(std::move(object));
    };
    for (const Json& suite : summary_json(run)) add("summary", suite);
    for (const Row& row : run.rows) add("rows", to_json(row));
    if (runs.size() > 1) add("limits_by_threads", to_json(run.limits));
  }
  if (runs.size() > 1) file["method"]["threads"] = join(counts, ",");
  write_json(path, file);
}

Runs read_results_json(const std::string& path) {
  const JsonObject file = JsonObject::parse(read_json_text(path), path);
  if (file.text("format", "") != format_name) {
    refuse(path, " holds no benchmark results; make one with tilemul bench --json");
  }
  if (file.integer("version", 1, std::numeric_limits<int>::max()) > format_version) {
    file.refuse_member("version",
                       concat("this tilemul reads version ", format_version, ", so upgrade it"));
  }
  if (!file.has("rows")) file.refuse_member("rows", "it must be a list of objects");
  const JsonObject device = file.object("device");
  Results results;
  results.tilemul_version = file.text("tilemul", "");
  results.date = file.text("date", "");
  results.device = device.text("id", "");
  results.device_name = device.text("name");
  results.arch = device.text("arch", "");
  results.driver = device.text("driver", "");
  const JsonObject method = file.object("method");
  for (const std::string& key : method.keys()) results.method[key] = method.text(key);
  for (const JsonObject& peer : file.objects("peers")) {
    results.peers.push_back({peer.text("name"), peer.text("version", ""), peer.text("kernel", ""),
                             "", peer.text("warning", "")});
  }
  results.limits = read_limits(file.object("limits"), results.device);
  results.complete = file.flag("complete", true);
  if (file.has("limits_by_threads")) return read_by_threads(file, results);
  for (const JsonObject& row : file.objects("rows")) results.rows.push_back(read_row(row));
  return {results};
}

void write_results_csv(const std::string& path, const Runs& runs) {
  const std::vector<PeerInfo>& peers = runs.front().peers;
  std::string text =
      "device,suite,label,dtype,layout,batch,m,n,k,count,kernel,us,spread,gflops,gb_s,"
      "error,best_peer,best_peer_us,ratio,problem";
  for (const PeerInfo& peer : peers) text += "," + csv_text_cell(peer.name + "_us");
  std::vector<const char*> fields;  // Those that some row uses. The first run has every case.
  for (const char* field : Variant::fields) {
    const auto uses = [&](const Row& row) { return !row.product.variant.get(field).empty(); };
    if (std::ranges::any_of(runs.front().rows, uses)) fields.push_back(field);
  }
  for (const char* field : fields) text += concat(",", field);
  if (runs.size() > 1) text += ",threads";
  for (const Results& run : runs) {
    for (const Row& row : run.rows) {
      text += "\n" + csv_cells(run, row);
      for (const PeerInfo& peer : peers) {
        const Timing* timing = row.timing_of(peer.name);
        text += timing != nullptr ? fmt::format(",{:.5g}", timing->us) : ",";
      }
      for (const char* field : fields) text += "," + row.product.variant.get(field);
      if (runs.size() > 1) text += "," + run.threads();
    }
  }
  write_output(path, text, "\n");
}

}  // namespace tilemul::cli
