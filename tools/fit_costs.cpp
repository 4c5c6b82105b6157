// Runs the fit of `tilemul tune --profile` on recorded times, and makes one family's constants the
// shipped ones by rewriting their list. Times that are all of f64 move only f64's constants. After
// changing a kernel, record the sample in tests/gpu/timings again, and refit on other shapes:
//
//   export TILEMUL_CACHE_DIR=$(mktemp -d)
//   tilemul tune square llm gemv random random-aligned --candidates 60 --times times.txt
//   cmake --build build --target fit_costs
//   fit_costs src/gpu/profiles/hopper_costs.inc times.txt
#include <algorithm>
#include <iomanip>
#include <iostream>
#include <map>
#include <span>

#include "core/text.hpp"
#include "gpu/fit/fit.hpp"
#include "runtime/files.hpp"
#include "timings.hpp"

namespace tilemul::gpu {
namespace {

using Products = std::vector<TimedProduct>;

// Prints how much slower than the fastest configuration the planner's choices are, and the worst.
void report(const char* when, const Products& products, const Costs& costs, int worst) {
  std::multimap<double, std::string, std::greater<>> losses;
  for (const TimedProduct& product : products) {
    const Description device = product.device.with(costs);
    const auto text = [&](const Timing& timing) {
      return concat(std::setprecision(3), to_string(timing.config), " ", timing.us, " (predicted ",
                    predict_us(product.task, device, timing.config), ")");
    };
    const Timing& chosen = product.chosen(costs);
    losses.emplace(chosen.us / product.fastest().us,
                   concat(product.name, ": ", text(chosen), ", not ", text(product.fastest())));
  }
  std::cout << std::setprecision(4) << when << ", chosen over fastest: geometric mean "
            << regret_of(products, costs).mean << "\n";
  for (auto loss = losses.begin(); loss != losses.end() && worst-- > 0; ++loss) {
    std::cout << std::setprecision(3) << loss->first << " " << loss->second << "\n";
  }
}

// Gives each line of the family's list its fitted value.
void rewrite(const std::filesystem::path& list, Kernel family, Costs costs) {
  std::string text = read_file(list).value_or("");
  for (const Costs::Constant& constant : costs.constants()) {
    if (constant.family != family) continue;
    const std::string start = concat("COST(", constant.name, ", ");
    if (text.find(start) == std::string::npos) refuse(list, " has no ", start, "...)");
    const std::size_t position = text.find(start) + start.size();
    text.replace(position, text.find(')', position) - position,
                 concat(std::setprecision(3), constant.value));
  }
  replace_file(list, {text});
}

void fit(const std::filesystem::path& list, std::span<char*> files) {
  const std::string name = list.filename();
  const Kernel family = parse_kernel(name.substr(0, name.find('_')));
  Products products;
  for (const char* file : files)
    std::ranges::move(read_timings(file), std::back_inserter(products));
  products = of_family(products, family);
  if (products.empty()) refuse("there are no times of the ", to_string(family), " kernel");
  const Costs fitted = fit_costs(products, {});
  report("before", products, {}, 0);
  report("after", products, fitted, 30);
  rewrite(list, family, fitted);
}

}  // namespace
}  // namespace tilemul::gpu

int main(int argc, char** argv) try {
  if (argc < 3) tilemul::refuse("usage: fit_costs FAMILY_costs.inc TIMES.txt...");
  tilemul::gpu::fit(argv[1], {argv + 2, argv + argc});
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 2;
}
