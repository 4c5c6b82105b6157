#include "cases/selection.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <limits>

#include "cases/suites.hpp"
#include "core/text.hpp"
#include "cpu/cpu.hpp"
#include "gpu/driver.hpp"
#include "output.hpp"
#include "strings.hpp"

namespace tilemul::cli {
namespace {

// Empty unless every part is a number from 1 to `most`.
std::vector<std::int64_t> parse_sizes(const std::string& text, char separator, std::int64_t most) {
  std::vector<std::int64_t> sizes;
  for (const std::string& part : split(text, separator)) {
    const std::int64_t size = parse_integer(trim(part)).value_or(0);
    if (size < 1 || size > most) return {};
    sizes.push_back(size);
  }
  return sizes;
}

Case parse_shape(const std::string& text, DType dtype) {
  std::string plain = lower_case(text);
  constexpr std::string_view times = "×";
  while (plain.find(times) != std::string::npos)
    plain.replace(plain.find(times), times.size(), "x");
  std::vector<std::int64_t> s = parse_sizes(plain, 'x', std::numeric_limits<std::int64_t>::max());
  if (s.size() == 3) s.insert(s.begin(), 1);
  if (s.size() != 4) {
    refuse(quote(text), " is neither a suite nor a shape; use MxNxK or BxMxNxK with sides from 1, ",
           "or one of ", join(suite_names(), ", "));
  }
  return {"shapes", dtype, "NN", s[1], s[2], s[3], s[0]};
}

// Compiles a small kernel, which shows that the compiler is there too.
bool works(Device device, const std::vector<DType>& dtypes) try {
  for (const DType dtype : dtypes.empty() ? std::vector{DType::f32} : dtypes) {
    const auto [a, b, c] = Case{"", dtype, "NT", 1, 64, 64}.placeholders(device);
    prepare(a, b, c);
  }
  return true;
} catch (const Error& error) {
  print_note(concat("passing over ", to_string(device), ": ", error.what()));
  return false;
}

}  // namespace

void DeviceChoice::declare(Command& command) {
  command.add("--device", name_, "cpu, cuda[:N], hip[:N] or metal; default: a GPU if one works")
      .placeholder("DEVICE");
}

DeviceInfo DeviceChoice::resolve(const std::vector<DType>& dtypes) const {
  const std::optional<Device> named =
      name_.empty() ? std::nullopt : std::optional(parse_device(lower_case(name_)));
  if (named == Device::cpu()) return cpu::device_info();  // Without waking a GPU's driver.
  if (named) gpu::driver_for(*named);                     // Says why a device is missing.
  for (const DeviceInfo& info : devices()) {
    if (info.device.backend == Backend::cpu) continue;
    if (named ? info.device == *named : works(info.device, dtypes)) return info;
  }
  return cpu::device_info();
}

void CaseChoice::declare(Command& command) {
  command.add("CASES", names_,
              "Shapes as MxNxK or BxMxNxK, and suites: " + join(suite_names(), ", "));
  command.add("--dtype", dtypes_, "Element types, such as f16,bf16, in place of a suite's own")
      .placeholder("T")
      .comma_separated();
  command.add("--layout", layouts_, "Of NN,NT,TN,TT; T is stored transposed, so NT is x @ w.T")
      .placeholder("L")
      .comma_separated();
  command.add("--seed", seed_, 0, std::numeric_limits<std::int64_t>::max(),
              "Draws the shapes of the random suites");
  command.add("--list", list_, "Print the cases, one a line, and stop");
}

std::vector<DType> CaseChoice::dtypes() const {
  std::vector<DType> parsed;
  for (const std::string& name : dtypes_) parsed.push_back(parse_dtype(lower_case(trim(name))));
  return parsed;
}

std::vector<Case> CaseChoice::with_chosen_types_and_layouts(const std::vector<Case>& cases) const {
  std::vector<Case> result;
  const std::vector<DType> types = dtypes();
  for (std::size_t t = 0; t < std::max<std::size_t>(types.size(), 1); ++t) {
    for (Case each : cases) {
      if (!types.empty()) each.dtype = types[t];
      for (std::size_t l = 0; l < std::max<std::size_t>(layouts_.size(), 1); ++l) {
        if (!layouts_.empty()) each.layout = parse_layout(trim(layouts_[l]));
        result.push_back(each);
      }
    }
  }
  return result;
}

std::vector<Case> CaseChoice::resolve(Backend backend) const {
  const DType usual = backend == Backend::cpu ? DType::f32 : DType::f16;
  std::vector<Case> cases;
  const auto append = [&](const std::vector<Case>& more) {
    cases.insert(cases.end(), more.begin(), more.end());
  };
  std::vector<Case> typed;
  for (const std::string& name : names_.empty() ? std::vector<std::string>{"quick"} : names_) {
    const std::vector<Case> suite = suite_cases(lower_case(name), backend, seed_);
    if (suite.empty()) typed.push_back(parse_shape(name, usual));
    append(with_chosen_types_and_layouts(suite));
  }
  append(with_chosen_types_and_layouts(typed));
  return merge_repeats(cases);
}

bool CaseChoice::list(const std::vector<Case>& cases) const {
  if (!list_) return false;
  for (const Case& each : cases) {
    fmt::print("{} {}{}{}\n", each.suite, each.name(),
               each.count == 0 ? "" : concat(" count=", each.count),
               each.label.empty() ? "" : " " + each.label);
  }
  return true;
}

void OptionsChoice::declare(Command& command) {
  constexpr int most_threads = 4096;
  command.add("--precision", precision_, "For f32: full (the default), fma or tf32")
      .placeholder("P");
  command.add("--batch-invariant", batch_invariant_, "A row's bits do not depend on other rows");
  command.add("--tile", tile_, "Force the portable GPU kernel with this tile")
      .placeholder("TM,TN,TK,WARPS");
  command.add("--kernel", kernel_, "Force a family of GPU kernels, such as portable")
      .placeholder("F");
  command.add("--threads", threads_, 0, most_threads, "CPU threads; default: every usable core");
}

Options OptionsChoice::resolve() const {
  Options options{.precision = parse_precision(precision_),
                  .batch_invariant = batch_invariant_,
                  .kernel = parse_kernel(kernel_),
                  .threads = static_cast<int>(threads_)};
  if (tile_.empty()) return options;
  const std::vector<std::int64_t> sizes = parse_sizes(tile_, ',', std::numeric_limits<int>::max());
  if (sizes.size() != 4) {
    refuse("--tile is ", quote(tile_), "; use TM,TN,TK,WARPS, such as 128,128,32,4");
  }
  const auto size = [&](int i) { return static_cast<int>(sizes[i]); };
  options.tile = Tile{size(0), size(1), size(2), size(3)};
  return options;
}

}  // namespace tilemul::cli
