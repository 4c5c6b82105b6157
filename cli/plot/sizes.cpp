// Speed against size. Sizes are evenly spaced, so that neighbours such as 4095 and 4096 can be told
// apart.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <functional>
#include <set>

#include "cases/sources.hpp"
#include "plot/page.hpp"
#include "plot/pictures.hpp"
#include "strings.hpp"
#include "tools/support.hpp"

namespace tilemul::cli {
namespace {

using std::int64_t;
using Cases = std::vector<const Case*>;

// The cases of one panel, from left to right.
struct Sweep {
  std::string title;
  std::string axis;
  Cases cases{};
  std::vector<std::string> ticks{};
};

constexpr std::array side_names{"batch", "M", "N", "K"};
std::array<int64_t, 4> sides_of(const Case& x) { return {x.batch, x.m, x.n, x.k}; }

std::string kind_of(const Case& product) {
  return trim(concat("layout ", product.layout, " ", product.variant.name()));
}

// What a case is, apart from the sides in `moving`, which has a bit for each. Empty unless those
// are equal.
std::optional<std::string> title_without(const Case& product, int moving) {
  std::set<int64_t> sizes;
  std::string title = kind_of(product);
  for (int i = 0; i < 4; ++i) {
    const int64_t size = sides_of(product).at(i);
    if ((moving >> i & 1) != 0) {
      sizes.insert(size);
    } else if (i != 0 || size != 1) {
      title += concat(", ", side_names.at(i), " = ", size);
    }
  }
  return sizes.size() == 1 ? std::optional(title) : std::nullopt;
}

void sort_by_work(Cases& cases) { std::ranges::stable_sort(cases, {}, &Case::flops); }

// The most cases that differ only in one size, which one side or several have.
Sweep longest_sweep(const Cases& cases) {
  Sweep best;
  int best_moving = 0;
  for (int moving = 15; moving > 0; --moving) {
    std::map<std::string, Cases> families;
    for (const Case* product : cases) {
      if (const auto title = title_without(*product, moving)) families[*title].push_back(product);
    }
    for (const auto& [title, members] : families) {
      if (members.size() <= best.cases.size()) continue;
      best = {title, "", members};
      best_moving = moving;
    }
  }
  sort_by_work(best.cases);
  for (int i = 0; i < 4; ++i) {
    if ((best_moving >> i & 1) == 0) continue;
    best.axis += concat(best.axis.empty() ? "" : " = ", side_names.at(i));
    best.ticks.clear();
    for (const Case* product : best.cases) best.ticks.push_back(concat(sides_of(*product).at(i)));
  }
  return best;
}

// Cases that belong to no sweep share the last panel.
std::vector<Sweep> find_sweeps(Cases cases) {
  constexpr std::size_t most_panels = 12;
  constexpr std::size_t shortest = 3;
  std::vector<Sweep> sweeps;
  while (!cases.empty() && sweeps.size() + 1 < most_panels) {
    const Sweep sweep = longest_sweep(cases);
    if (sweep.cases.size() < std::min(shortest, cases.size())) break;
    const std::set<const Case*> taken(sweep.cases.begin(), sweep.cases.end());
    std::erase_if(cases, [&](const Case* product) { return taken.contains(product); });
    sweeps.push_back(sweep);
  }
  if (cases.empty()) return sweeps;
  sort_by_work(cases);
  const auto is_alike = [&](const Case* x) { return kind_of(*x) == kind_of(*cases.front()); };
  const bool one_kind = std::ranges::all_of(cases, is_alike);
  Sweep rest{one_kind ? kind_of(*cases.front()) : "", "", cases};
  for (const Case* x : cases) {
    rest.ticks.push_back(
        one_kind ? x->shape() : trim(concat(x->layout, " ", x->shape(), " ", x->variant.name())));
  }
  sweeps.push_back(rest);
  return sweeps;
}

// Two for each fixed length, of the input and of the output.
std::vector<Sweep> gemv_sweeps(Cases cases) {
  sort_by_work(cases);
  std::vector<Sweep> sweeps;
  for (const int64_t fixed : gemv_fixed_lengths) {
    for (const bool input_fixed : {true, false}) {
      Sweep sweep{concat(input_fixed ? "input" : "output", " length ", fixed),
                  input_fixed ? "output length" : "input length"};
      for (const Case* product : cases) {
        const int64_t out = std::max(product->m, product->n);
        if ((input_fixed ? product->k : out) != fixed) continue;
        sweep.cases.push_back(product);
        sweep.ticks.push_back(concat(input_fixed ? out : product->k));
      }
      sweeps.push_back(sweep);
    }
  }
  return sweeps;
}

std::string legend_entry(const PeerInfo& peer) {
  const std::string flag = peer.warning.substr(0, peer.warning.find_first_of("; "));
  return trim(peer.name + " " + peer.version) + (flag.empty() ? "" : " (" + flag + ")");
}

// The curves of some runs, for the cases of one suite.
class SizePages {
 public:
  SizePages(const std::vector<NamedRun>& runs, const std::string& suite)
      : runs_(runs), in_bytes_(suite == "gemv") {
    std::set<std::string> seen;
    for (const NamedRun& run : runs) {
      auto& named = rows_.emplace_back();
      for (const auto& [dtype, rows] : by_dtype(run.results->rows_of(suite))) {
        for (const Row* row : rows) {
          named.emplace(row->product.name(), row);
          if (seen.insert(row->product.name()).second) cases_[dtype].push_back(&row->product);
        }
      }
    }
  }

  const std::map<DType, Cases>& cases() const { return cases_; }

  Picture draw(const std::vector<Sweep>& sweeps, DType dtype, const std::string& title,
               const std::string& name) const {
    const int panels = static_cast<int>(sweeps.size());
    std::size_t longest_tick = 0;
    for (const Sweep& sweep : sweeps) {
      for (const std::string& tick : sweep.ticks)
        longest_tick = std::max(longest_tick, tick.size());
    }
    const Page::Layout layout{(panels + 1) / 2,
                              std::min(panels, 2),
                              panels == 1 ? 8 : 4.3,
                              panels > 4 ? 1.75 : 2.8,
                              0.95,
                              0.55 + 0.055 * static_cast<double>(longest_tick)};
    std::vector<const Results*> all;
    all.reserve(runs_.size());
    for (const NamedRun& run : runs_) all.push_back(run.results);
    Page page(all, concat(to_string(dtype), " ", title), layout);
    for (const Sweep& sweep : sweeps) add_panel(page, sweep, dtype);
    return page.finish(concat(to_string(dtype), "_", name));
  }

 private:
  // `timing_of(row)` may be null.
  template <class TimingOf>
  Curve curve(const Sweep& sweep, std::size_t run, Curve made, const TimingOf& timing_of) const {
    for (std::size_t x = 0; x < sweep.cases.size(); ++x) {
      const auto found = rows_[run].find(sweep.cases[x]->name());
      if (found == rows_[run].end()) continue;
      const Row& row = *found->second;
      if (const Timing* timing = timing_of(row))
        made.points.emplace_back(x, in_bytes_ ? row.gb_s(*timing) : row.gflops(*timing) / unit());
    }
    return made;
  }

  std::vector<Curve> curves_of(const Sweep& sweep, DType dtype) const {
    const auto ours = [](const Row& row) { return &row.ours; };
    const auto solid = [](std::size_t i) {
      return concat("linespoints lw 2.5 ps 0.7 pt ", filled_marker(i), " ", colour(i));
    };
    const auto thin = [](std::size_t i) {
      return concat("linespoints lw 1.2 ps 0.7 pt ", hollow_marker(i), " ", colour(i));
    };
    std::vector<Curve> curves;
    if (runs_.size() > 1) {
      for (std::size_t i = 0; i < runs_.size(); ++i) {
        curves.push_back(curve(sweep, i, {runs_[i].name, solid(i)}, ours));
        curves.push_back(curve(sweep, i, {runs_[i].name + ", best peer", thin(i) + " dt 2"},
                               std::mem_fn(&Row::best_peer)));
      }
      return curves;
    }
    const Results& results = *runs_.front().results;
    curves.push_back(curve(sweep, 0, {"tilemul", solid(0)}, ours));
    for (const PeerInfo& peer : results.peers) {
      curves.push_back(curve(sweep, 0, {legend_entry(peer), thin(curves.size())},
                             [&](const Row& row) { return row.timing_of(peer.name); }));
    }
    const double limit = in_bytes_ ? results.limits.gb_s : results.limits.gflops_of(dtype) / unit();
    if (limit <= 0) return curves;
    curves.push_back({in_bytes_ ? "measured memory limit" : "measured limit",
                      limit_style,
                      {{-0.5, limit}, {static_cast<double>(sweep.cases.size()) - 0.5, limit}}});
    return curves;
  }

  // In GFLOP/s.
  double unit() const { return runs_.front().results->limits.of_cpu ? 1 : 1e3; }

  void add_panel(Page& page, const Sweep& sweep, DType dtype) const {
    constexpr int64_t most_ticks = 24;
    if (sweep.cases.empty()) return page.add_panel("", {});
    const std::vector<Curve> curves = curves_of(sweep, dtype);
    double highest = 0;
    for (const Curve& each : curves) {
      for (const auto& point : each.points) highest = std::max(highest, point.second);
    }
    std::vector<Tick> ticks;
    const int64_t count = std::ssize(sweep.ticks);
    for (int64_t x = 0; x < count; x += ceil_div(count, most_ticks))
      ticks.push_back({sweep.ticks[x], static_cast<double>(x)});
    const char* rate = in_bytes_ ? "GB/s" : unit() == 1 ? "GFLOP/s" : "TFLOP/s";
    page.add_panel(
        fmt::format("set xrange [-0.5:{:f}]\nset yrange [0:{:g}]\nset title {}\nset xlabel {}\n"
                    "set ylabel '{}'\nset xtics {}\nset xtics rotate by 45 right font ',10'",
                    static_cast<double>(count) - 0.5, 1.06 * highest, literal(sweep.title),
                    literal(sweep.axis), rate, tick_list(ticks)),
        curves);
  }

  const std::vector<NamedRun>& runs_;
  bool in_bytes_;
  std::vector<std::map<std::string, const Row*>> rows_;  // Of each run, by name.
  std::map<DType, Cases> cases_;                         // Those that any run has measured.
};

}  // namespace

std::vector<Picture> size_pictures(const std::vector<NamedRun>& runs, const std::string& suite) {
  const SizePages pages(runs, suite);
  std::vector<Picture> pictures;
  for (const auto& [dtype, cases] : pages.cases()) {
    if (suite != "gemv") {
      if (cases.size() < 2 && runs.size() < 2) continue;
      const std::string title = suite == "square" ? "square products" : suite;
      pictures.push_back(pages.draw(find_sweeps(cases), dtype, title, suite));
      continue;
    }
    std::map<bool, Cases> by_vector_first;
    for (const Case* product : cases) by_vector_first[product->m == 1].push_back(product);
    for (const auto& [first, members] : by_vector_first) {
      pictures.push_back(pages.draw(gemv_sweeps(members), dtype,
                                    first ? "vector @ matrix (gemv_t)" : "matrix @ vector (gemv)",
                                    first ? "gemv_t" : "gemv"));
    }
  }
  return pictures;
}

}  // namespace tilemul::cli
