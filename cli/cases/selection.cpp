#include "cases/selection.hpp"

#include <algorithm>
#include <limits>
#include <utility>

#include "cases/sources.hpp"
#include "output.hpp"
#include "strings.hpp"
#include "tools/calls.hpp"
#include "tools/devices.hpp"
#include "tools/support.hpp"

namespace tilemul::cli {
namespace {

// 8-bit and packed weights are those of linear layers, and peers take fp8 in no other layout.
std::string usual_layout(DType dtype, bool packed) {
  return packed || size_of(dtype) == 1 ? "NT" : "NN";
}

void validate(const Case& product) {
  if (product.variant.groups != 0 && product.batch != 1)
    refuse(product.name(), " has both a batch and groups; use MxNxK, with the rows of all groups");
}

// Compiles a small kernel, which shows that the compiler is there too.
bool works(Device device, const std::vector<DType>& dtypes) try {
  for (const DType dtype : dtypes.empty() ? std::vector{DType::f32} : dtypes) {
    prepare(Case{"", dtype, "NT", 1, 64, 64}.placeholders(device));
  }
  return true;
} catch (const Error& error) {
  print_note(concat("passing over ", to_string(device), ": ", error.what()));
  return false;
}

}  // namespace

void DeviceChoice::declare(Command& command) {
  command.add("--device DEVICE", name_,
              "cpu, cuda[:N], hip[:N] or metal; default: a GPU if one works");
}

DeviceInfo DeviceChoice::resolve(const std::vector<DType>& dtypes) const {
  if (!name_.empty()) return tools::device_info(parse_device(lower_case(name_)));
  for (const DeviceInfo& info : devices()) {
    if (info.device.backend != Backend::cpu && works(info.device, dtypes)) return info;
  }
  return tools::device_info(Device::cpu());
}

bool DeviceChoice::names_gpu() const {
  return !name_.empty() && parse_device(lower_case(name_)) != Device::cpu();
}

void CaseChoice::declare(Command& command) {
  command.add(
      "CASES", names_,
      "Shapes as MxNxK or BxMxNxK, whose sides may be ranges (FIRST:LAST[:STEP]), and suites: " +
          join(suite_names(), ", "));
  command.add(
      "--shapes FILE.csv", shapes_file_,
      "A trace, or a table with columns m, n, k and optionally dtype, layout, batch, count");
  command.add("--model config.json", model_,
              "A Hugging Face configuration, whose layers are the cases");
  command.add("--tokens N,...", tokens_, "The model's tokens per pass; default: 1,512");
  command.add("--dtype T,...", dtypes_,
              "Element types, such as f16,bf16, in place of the cases' own");
  command.add("--layout L,...", layouts_,
              "Of NN,NT,TN,TT; T is stored transposed, so NT is x @ w.T");
  const auto add_field = [&](const char* field, const char* value, const char* help) {
    command.add(concat("--", replace_all(field, "_", "-"), " ", value, ",..."), variants_[field],
                help);
  };
  add_field("out_dtype", "T", "C's type; default: A's, but bf16 for fp8 and i32 for i8");
  add_field("bits", "B", "Pack B with 4 or 8 bits; 0 leaves it as it is");
  add_field("weights", "F", "Give B random weights in a named format, such as q4_k, mxfp4 or nf4");
  add_field("group", "G", "With --bits, the rows that share a scale: 32, 64 or 128 (the default)");
  add_field("activations", "F",
            "With --bits or --weights: unchanged, or int8 to quantise A on a CPU");
  add_field("groups", "G", "A grouped product: this many matrices of B share the M rows evenly");
  add_field("scales", "S",
            "Scale A and B: none, tensor, vector (by row and column) or block (fp8)");
  command.add("--bias", bias_, "Add a bias to each row");
  add_field("activation", "F", "none, relu, gelu, gelu_tanh or silu");
  command.add("--gate", gate_, "Multiply by the activation of A times a second B");
  command.add("--residual", residual_, "Add a matrix of C's shape last");
  command.add("--seed", seed_, 0, std::numeric_limits<std::int64_t>::max(),
              "Draws the shapes of the random suites");
  command.add("--list", list_, "Print the cases, one a line, and stop");
}

std::vector<DType> CaseChoice::dtypes() const {
  std::vector<DType> parsed;
  for (const std::string& name : dtypes_) append_if_new(parsed, parse_type(name));
  return parsed;
}

std::vector<Variant> CaseChoice::variants_of(const Variant& own) const {
  std::vector<Variant> all{own};
  all.front().bias |= bias_;
  all.front().residual |= residual_;
  all.front().gate |= gate_;
  for (const auto& [field, values] : variants_) {
    if (values.empty()) continue;
    for (const Variant& variant : std::exchange(all, {})) {
      for (const std::string& value : values) all.emplace_back(variant).set(field, value);
    }
  }
  return all;
}

void CaseChoice::add_variants(const std::vector<Case>& cases, CaseList& list) const {
  const std::vector<DType> types = dtypes();
  std::vector<std::string> layouts;
  for (const std::string& name : layouts_) append_if_new(layouts, parse_layout(trim(name)));
  const auto asks_for = [&](const char* field) {
    return variants_.contains(field) && !variants_.at(field).empty();
  };
  const bool asks_for_bits = asks_for("bits") || asks_for("weights");
  for (std::size_t t = 0; t < std::max<std::size_t>(types.size(), 1); ++t) {
    for (const Case& original : cases) {
      Case each = original;
      if (!types.empty()) each.dtype = types[t];
      for (const std::string& layout : layouts.empty() ? std::vector{original.layout} : layouts) {
        for (const Variant& variant : variants_of(original.variant)) {
          each.variant = variant;
          each.layout = layout.empty() ? usual_layout(each.dtype, asks_for_bits) : layout;
          validate(each);
          list.add(each);
        }
      }
    }
  }
}

std::vector<std::int64_t> CaseChoice::tokens() const {
  constexpr std::int64_t most = 1 << 24;
  std::vector<std::int64_t> counts;
  for (const std::int64_t count : parse_sizes(tokens_, ',', most)) append_if_new(counts, count);
  if (counts.empty()) {
    refuse("--tokens is ", quote(tokens_), "; use numbers from 1 to ", most, ", such as 1,512");
  }
  return counts;
}

std::vector<Case> CaseChoice::resolve(Backend backend, const std::vector<Case>& by_default) const {
  const DType usual = backend == Backend::cpu ? DType::f32 : DType::f16;
  const bool named_nothing = names_.empty() && shapes_file_.empty() && model_.empty();
  CaseList list;
  if (named_nothing)
    add_variants(by_default.empty() ? suite_cases("quick", backend, seed_) : by_default, list);
  std::vector<Case> typed;
  for (const std::string& name : names_) {
    const std::vector<Case> suite = suite_cases(lower_case(name), backend, seed_);
    if (suite.empty()) std::ranges::move(parse_shapes(name, usual), std::back_inserter(typed));
    add_variants(suite, list);
  }
  add_variants(typed, list);
  if (!shapes_file_.empty()) add_variants(read_shapes_file(shapes_file_, usual), list);
  if (!model_.empty()) add_variants(read_model(model_, tokens(), usual), list);
  return list.take();
}

bool CaseChoice::list(const std::vector<Case>& cases) const {
  if (!list_) return false;
  std::string text;
  for (const Case& each : cases) {
    text.append(each.suite).append(" ").append(each.name());
    if (each.count != 0) text.append(" count=").append(std::to_string(each.count));
    if (!each.label.empty()) text.append(" ").append(each.label);
    text += '\n';
  }
  print(text);
  return true;
}

void OptionsChoice::declare(Command& command, bool takes_several_thread_counts) {
  takes_several_ = takes_several_thread_counts;
  command.add("--precision P", precision_, "full (the default), fma, or for f32 tf32");
  command.add("--batch-invariant", batch_invariant_, "A row's bits do not depend on other rows");
  command.add("--tile TM,TN,TK,WARPS", tile_, "Force the portable GPU kernel with this tile");
  command.add("--kernel F", kernel_, "Force a family of GPU kernels, such as portable");
  command.add(takes_several_ ? "--threads N,..." : "--threads N", threads_,
              "CPU threads; default: every usable core");
}

std::vector<int> OptionsChoice::thread_counts() const {
  const std::vector<std::int64_t> typed = parse_sizes(threads_, ',', most_threads, 0);
  if (typed.empty() || (typed.size() > 1 && (!takes_several_ || std::ranges::min(typed) == 0))) {
    refuse("--threads is ", quote(threads_), "; use a whole number from 0 to ", most_threads,
           takes_several_ ? ", or several from 1, such as 1,2,4" : "");
  }
  std::vector<int> counts;
  for (const std::int64_t count : typed)
    append_if_new(counts, count != 0 ? static_cast<int>(count) : get_num_threads());
  return counts;
}

Options OptionsChoice::resolve() const {
  Options options{
      .precision = parse_option("--precision", [&] { return parse_precision(precision_); }),
      .batch_invariant = batch_invariant_,
      .kernel = parse_option("--kernel", [&] { return parse_kernel(kernel_); }),
      .threads = thread_counts().front()};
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
