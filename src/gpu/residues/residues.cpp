#include "gpu/residues/residues.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "core/text.hpp"
#include "gpu/plan/kernels.hpp"
#include "gpu/plan/passes.hpp"
#include "gpu/residues/moduli.hpp"

namespace tilemul::gpu {
namespace {

using std::int64_t;
using namespace residues;  // NOLINT(google-build-using-namespace): this file's own kernels

// Blocks are whole tiles of every kernel.
constexpr int64_t block_step = 256;

// Each block has launches of its own.
constexpr double most_blocks = 1024;

// On no card would a smaller product repay nine launches.
constexpr int64_t shortest_side = 64;

// A line's magnitudes have a root mean square of half this to this, so few are cut off at 127.
constexpr double magnitude_size = 32;

// Operations in f64 for each real element, or part of one.
constexpr int64_t operations_to_convert[] = {25, 45};
constexpr int64_t operations_to_rebuild = 75;

int log2_of(int power) { return std::countr_zero(static_cast<unsigned>(power)); }

Pointer advanced(Pointer x, int64_t bytes) { return {x.base, x.byte_offset + bytes}; }

int64_t sums_pitch(int64_t n) { return round_up(n, cache_line_bytes / 2); }

// The last block of a side is about as long as the others.
int64_t block_for_cuts(int64_t side, int64_t cuts) {
  return std::min(side, round_up(ceil_div(side, cuts), block_step));
}

// Below 64 MiB, blocks would cost more launches than the memory is worth.
int64_t residue_workspace_limit(const Problem& p, const Description& device) {
  return std::max(std::min(2 * workspace_limit(p), device.memory_bytes / 16), int64_t{64} << 20);
}

}  // namespace

struct ResidueProduct::Memory {
  Pointer scales[2];  // Of A, and of B.
  Pointer planes[2];
  Pointer sums;
  Pointer moduli;
  Pointer marks;
};

bool ResidueProduct::applies(const Task& task, const Description& device) {
  const Problem& p = task.problem;
  const Rates& rates = device.profile.rates;
  return part_type(p.output) == DType::f64 && rates.fma_f64 != 0 && rates.mma_i8 != 0 &&
         task.precision != Precision::fma && !task.batch_invariant && !task.tile &&
         (task.kernel == Kernel::automatic || task.kernel == Kernel::portable) && !p.grouped() &&
         !p.gated() && std::min({p.m, p.n, p.k}) >= shortest_side && p.k < overflowing_k;
}

bool ResidueProduct::can_mark(const Tile& tile) {
  return block_step % tile.m == 0 && block_step % tile.n == 0;
}

ResidueProduct::ResidueProduct(const Task& task, const Task& plain, const Tile& tile,
                               double plain_us, const Description& device)
    : task_(task),
      p_(task.problem),
      plain_(plain.problem),
      device_(device),
      tile_(tile),
      plain_us_(plain_us),
      parts_(parts_of(p_.output)),
      pitch_(round_up(p_.k, cache_line_bytes)),
      block_m_(p_.m),
      block_n_(p_.n) {
  choose_blocks();
  const Pointer anywhere{slot_base(Slot::workspace), 0};
  const Memory memory{{}, {anywhere, anywhere}, anywhere, anywhere, {}};
  products_ =
      ranked_kernels(int8_product(block_of(p_, 0, 0, 0, block_m_, block_n_), memory, true), device)
          .front();
}

int64_t ResidueProduct::planes_bytes(int64_t lines) const {
  return (products_for(parts_) + 1) * lines * pitch_;
}

int64_t ResidueProduct::sums_bytes() const {
  return products_for(parts_) * block_m_ * sums_pitch(block_n_) * size_of(DType::f16);
}

int64_t ResidueProduct::block_bytes() const {
  return planes_bytes(block_m_ + block_n_) + sums_bytes();
}

// A's residues are made again for each column of blocks, so rows are cut first. A triangle's blocks
// are square.
void ResidueProduct::choose_blocks() {
  const int64_t limit = residue_workspace_limit(p_, device_);
  const bool is_square = static_cast<bool>(p_.epilogue.triangle);
  for (int64_t rows = 1, cols = 1;
       block_bytes() > limit && std::max(block_m_, block_n_) > block_step;) {
    const bool cuts_rows = block_m_ > block_step && 4 * block_m_ > block_n_;
    if (is_square || cuts_rows) block_m_ = block_for_cuts(p_.m, ++rows);
    if (is_square || !cuts_rows) block_n_ = block_for_cuts(p_.n, ++cols);
  }
}

// For a triangle, one on the diagonal counts as one, and each below it as two.
double ResidueProduct::blocks() const {
  return static_cast<double>(p_.batch * ceil_div(p_.m, block_m_) * ceil_div(p_.n, block_n_));
}

double ResidueProduct::planes_us(int64_t lines) const {
  const int64_t bytes = lines * p_.k * size_of(p_.output);
  return pass_us(device_, bytes, bytes / 4) +
         pass_us(device_, bytes + planes_bytes(lines),
                 bytes / 8 * operations_to_convert[parts_ - 1]);
}

double ResidueProduct::rebuild_us() const {
  const int64_t parts = block_m_ * block_n_ * parts_;
  const int share = p_.epilogue.triangle ? 2 : 1;
  return pass_us(device_, (sums_bytes() + 8 * parts) / share,
                 parts * operations_to_rebuild / share);
}

// Operands that fail the guard waste its passes, but this needs no margin for them: where it ties
// with plain arithmetic's prediction, an H100 runs the residues about a fifth faster.
double ResidueProduct::predicted_us() const {
  if (block_bytes() > residue_workspace_limit(p_, device_) || blocks() > most_blocks)
    return INFINITY;
  const double guard_us = products_.predicted_us / products_for(parts_) +
                          pass_us(device_, block_m_ * block_n_ * 2) + 2 * pass_us(device_, 0);
  const auto columns = static_cast<double>(p_.batch * ceil_div(p_.n, block_n_));
  return columns * planes_us(block_n_) + pass_us(device_, 0) +
         blocks() * (planes_us(block_m_) + guard_us + products_.predicted_us + rebuild_us());
}

Task ResidueProduct::int8_product(const Problem& block, const Memory& memory,
                                  bool of_residues) const {
  const int products = products_for(parts_);
  const auto planes = [&](Pointer start, int64_t lines) {
    const Operand all{start.base, start.byte_offset, pitch_, 1, lines * pitch_};
    return of_residues
               ? all
               : Operand{all.data, all.byte_offset + products * all.batch_stride, pitch_, 1};
  };
  Task task = task_;
  task.batch_invariant = true;  // K is not split.
  Problem& p = task.problem = {.m = block.m,
                               .n = block.n,
                               .k = block.k,
                               .batch = of_residues ? products : 1,
                               .a = planes(memory.planes[0], block.m),
                               .b = planes(memory.planes[1], block.n).transposed(),
                               .c = {},
                               .a_format = {DType::i8},
                               .b_format = {DType::i8},
                               .output = of_residues ? DType::f16 : DType::bf16};
  p.c = dense_c(p, memory.sums, sums_pitch(p.n));
  if (block.epilogue.triangle.diagonal == 0) p.epilogue.triangle = block.epilogue.triangle;
  if (!of_residues) return task;
  p.epilogue.modular = true;
  const Operand values{memory.moduli.base, memory.moduli.byte_offset, 0, 0, 2};
  p.epilogue.operands[term::scale_a] = {values, DType::f32, Per::row};
  p.epilogue.operands[term::scale_b] = {values, DType::f32, Per::col};
  p.epilogue.operands[term::scale_b].byte_offset += offsetof(Modulus, reciprocal);
  return task;
}

void ResidueProduct::add_planes(const Operand& x, int64_t count, bool is_a, const Memory& memory,
                                Plan& plan) const {
  const Moduli moduli(parts_);
  const bool along_k = has_lines_along_rows(x);
  const Lines lines{count, p_.k, parts_ * x.row_stride, parts_ * x.col_stride};
  const Pointer scales = memory.scales[is_a ? 0 : 1];
  const auto add = [&](const char* file, const Launch& launch, const std::string& summary) {
    plan.steps.push_back(
        {instantiate(file, {{"PARTS", parts_}, {"ALONG_K", along_k}}), launch, summary});
  };
  const double factor =
      magnitude_size * std::sqrt(static_cast<double>(p_.k) / moduli.squared_limit());

  Launch scale = launch_of_pass(ceil_div(count, lines_to_scale(along_k)), threads);
  scale.shared_bytes = threads * sizeof(double[2]);
  scale.buffers = {pointer_to(x), scales};
  scale.set_params(
      ScaleParams{lines, moduli.squared_limit(), std::pow(factor * factor * 0x1p53, 2)});
  add("residues/device/scale.cu", scale, is_a ? "scale a's rows" : "scale b's columns");

  const int64_t blocks_k = ceil_div(p_.k, terms_to_convert(along_k, parts_));
  Launch convert = launch_of_pass(ceil_div(count, lines_to_convert(along_k)) * blocks_k, threads);
  convert.buffers = {pointer_to(x), scales, memory.planes[is_a ? 0 : 1]};
  // Each part of a complex sum has terms with both parts of b, so the lesser of a's bounds them.
  ConvertParams params{lines,
                       pitch_,
                       count * pitch_,
                       divisor_of(blocks_k),
                       static_cast<float>(factor),
                       is_a ? 1 : 0,
                       {},
                       {},
                       {}};
  moduli.fill(params, (is_a ? p_.a_format : p_.b_format).conjugate);
  convert.set_params(params);
  add("residues/device/convert.cu", convert,
      concat("round ", is_a ? "a" : "b", " to integers, and take their residues in ",
             moduli_for(parts_), " moduli"));
}

void ResidueProduct::add_block(int64_t batch, int64_t row, int64_t col, const Memory& memory,
                               Plan& plan) const {
  const Moduli moduli(parts_);
  const Problem block = block_of(p_, batch, row, col, block_m_, block_n_);
  add_planes(block.a, block.m, true, memory, plan);
  plan.workspace_bytes = add_part(int8_product(block, memory, false), device_, *plan.inner_config,
                                  "multiply the magnitudes: ", plan);

  const int tile_n = tile_.n / parts_;
  const Marks marks{ceil_div(p_.n, tile_n), log2_of(tile_.m), log2_of(tile_n),
                    static_cast<int>(ceil_div(block.m, tile_.m)),
                    divisor_of(ceil_div(block.n, tile_n))};
  const int64_t tiles = int64_t{marks.tiles_m} * marks.tiles_n.value;
  const Pointer own_marks = advanced(
      memory.marks, (batch * ceil_div(p_.m, tile_.m) + row / tile_.m) * marks.pitch + col / tile_n);
  const Task products = int8_product(block, memory, true);
  const Sums sums{block.m, block.n, products.problem.c.row_stride,
                  products.problem.epilogue.triangle ? 1 : 0};
  Launch guard = launch_of_pass(tiles, threads);
  guard.shared_bytes = threads / device_.lanes * 4;
  guard.buffers = {memory.sums, memory.scales[0], memory.scales[1], own_marks};
  guard.set_params(GuardParams{sums, marks});
  plan.steps.push_back({instantiate("residues/device/guard.cu", {}), guard,
                        "mark the tiles that plain arithmetic does more accurately"});

  // At least a few tiles may be marked, where a caller has chosen this method against the model.
  const double saved =
      std::max(1 - blocks() * (products_.predicted_us + rebuild_us()) / plain_us_, 0.125);
  VerdictParams params{
      marks,
      static_cast<int>(saved * static_cast<double>(tiles) / (1 + sums.lower_triangle)),
      0,
      {}};
  moduli.fill(params);
  Launch verdict = launch_of_pass(1, threads);
  verdict.shared_bytes = guard.shared_bytes;
  verdict.buffers = {own_marks, memory.moduli};
  verdict.set_params(params);
  plan.steps.push_back(
      {instantiate("residues/device/verdict.cu", {}), verdict, "if those are many, mark all"});

  plan.workspace_bytes = add_part(products, device_, *plan.inner_config,
                                  concat(products_for(parts_), " int8 products: "), plan);

  const Problem real = block_of(plain_, batch, row, parts_ * col, block.m, parts_ * block.n);
  const int64_t blocks_n = ceil_div(block.n, rebuilt_cols);
  RebuildParams last{params_of(real),      sums, marks, products.problem.c.batch_stride,
                     divisor_of(blocks_n), {},   {},    0};
  moduli.fill(last);
  Launch rebuild = launch_of_pass(ceil_div(block.m, rebuilt_rows) * blocks_n, threads);
  rebuild.buffers = {memory.sums, memory.scales[0], memory.scales[1], own_marks,
                     pointer_to(real.c)};
  rebuild.set_params(last);
  plan.steps.push_back(
      {instantiate("residues/device/rebuild.cu",
                   {{"PARTS", parts_}, {"IN_VECTORS", row_alignment(real.c, DType::f64) == 16}}),
       rebuild, "rebuild the sums from their residues"});
  add_epilogue(real, plan.steps.back());
}

Pointer ResidueProduct::add_steps(Plan& plan) const {
  if (!plan.inner_config) plan.inner_config = products_.config;
  const Memory memory{
      {plan.reserve(block_m_ * int64_t{sizeof(LineScale)}),
       plan.reserve(block_n_ * int64_t{sizeof(LineScale)})},
      {plan.reserve(planes_bytes(block_m_)), plan.reserve(planes_bytes(block_n_))},
      plan.reserve(sums_bytes()),
      plan.reserve(sizeof(VerdictParams::moduli)),
      plan.reserve(p_.batch * ceil_div(plain_.m, tile_.m) * ceil_div(plain_.n, tile_.n))};
  for (int64_t batch = 0; batch < p_.batch; ++batch) {
    for (int64_t col = 0; col < p_.n; col += block_n_) {
      const Problem columns = block_of(p_, batch, 0, col, p_.m, block_n_);
      add_planes(columns.b.transposed(), columns.n, false, memory, plan);
      for (int64_t row = p_.epilogue.triangle ? col : 0; row < p_.m; row += block_m_)
        add_block(batch, row, col, memory, plan);
    }
  }
  return memory.marks;
}

}  // namespace tilemul::gpu
