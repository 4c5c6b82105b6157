#include "gpu/portable/design.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include "core/arithmetic.hpp"
#include "core/quantized_block.hpp"
#include "core/text.hpp"
#include "gpu/split_k/split_k.hpp"

namespace tilemul::gpu::portable {
namespace {

constexpr int longest_side = 512;
constexpr int most_threads = 1024;
constexpr int registers_per_block = 65536;
constexpr int most_registers = 255;

int accumulator_bytes(DType input) { return size_of(accumulator_of(input)); }

// For each thread.
int available_registers(const Tile& tile, const Description& device) {
  return std::min(most_registers + 1, registers_per_block / (tile.warps * device.lanes));
}

// As many warps as can have whole atoms, in the squarest parts: those load the fewest fragments.
// One of B counts `b_cost` times.
void arrange_warps(Design& design, int most_down, int b_cost) {
  const Tile& tile = design.tile;
  const auto merit = [&](int down, int across) {
    return std::pair(down * across, -(tile.m / down + b_cost * tile.n / across));
  };
  const int warps = tile.warps / design.warp_slices;
  for (int down = 1; down <= std::min(warps, most_down) && tile.m % (down * atom) == 0; down *= 2) {
    for (int across = 1; down * across <= warps && tile.n % (across * atom) == 0; across *= 2) {
      if (merit(down, across) <= merit(design.warps_m, design.warps_n)) continue;
      design.warps_m = down;
      design.warps_n = across;
    }
  }
}

// `panel` has its direction and its way to fetch.
PanelDesign lay_out(PanelDesign panel, int extent, int size, const Description& device,
                    const Design& design) {
  if (design.uses_mma() && device.profile.has.ldmatrix) {
    // A load of fragments touches 16 bytes of each of eight lines, or 32 bytes of each of four.
    panel.swizzle_bytes = size == 8 || (size == 4 && !panel.k_major) ? 32 : 16;
  } else if (design.uses_mma() && device.profile.has.k_major_panels) {
    panel.swizzle_bytes = 16;
  } else if (design.uses_mma() || panel.k_major != panel.panel_k_major) {
    panel.padding = 16 / size;
  }
  const int lines = panel.panel_k_major ? extent : design.tile.k;
  const int length = panel.panel_k_major ? design.tile.k : extent;
  panel.bytes =
      lines * ((length + panel.padding) * size + (panel.fetch == Fetch::shifted ? 16 : 0));
  return panel;
}

// `x` has K along its rows.
PanelDesign design_panel(const Operand& x, int extent, const Task& task, const Description& device,
                         const Design& design) {
  const DType input = task.problem.a_type();
  const int size = size_of(input);
  PanelDesign panel;
  panel.k_major = has_lines_along_rows(x);
  panel.panel_k_major = design.uses_mma() && (panel.k_major || device.profile.has.k_major_panels);

  const int alignment = row_alignment(panel.k_major ? x : x.transposed(), input);
  const bool transposes = panel.k_major != panel.panel_k_major;
  if (alignment == 0) {
    panel.fetch = Fetch::strided;
  } else if (alignment < 16 || (transposes && !design.is_staged)) {
    panel.fetch = size <= 2 && !design.is_staged ? Fetch::shifted : Fetch::elements;
  }
  return lay_out(panel, extent, size, device, design);
}

PanelDesign design_quantized_panel(const Task& task, const Description& device,
                                   const Design& design) {
  const Problem& p = task.problem;
  const int size = size_of(p.a_type());
  if (design.is_staged) {
    return lay_out({.panel_k_major = design.uses_mma(), .fetch = Fetch::decoded}, design.tile.n,
                   size, device, design);
  }
  const int bytes = design.tile.n / QuantizedBlock::n * QuantizedBlock{p.b_format}.bytes();
  return {.fetch = Fetch::quantized, .bytes = static_cast<int>(round_up(bytes, 128))};
}

// A block for each small matrix would be limited by the rate at which blocks start.
int count_matrices_per_block(const Task& task, const Description& device, const Design& design) {
  constexpr int matrices_per_block = 4;
  const bool worthwhile =
      design.tile.warps == 1 && matrices_of_c(task.problem) >= 2 * matrices_per_block;
  return worthwhile && matrices_per_block * design.bytes_per_matrix <= device.shared_bytes_per_block
             ? matrices_per_block
             : 1;
}

// How much of K the accumulators take between folds, or 0 for all of it. A fold costs six
// instructions an accumulator and drains the matrix instructions, so larger tiles fold less often.
// They run where C is large, and there cuBLAS's sums are as long.
int fold_length(const Task& task, const Design& design) {
  // For tiles of up to 16 x 16, 32 x 32, 64 x 64, 64 x 128, and larger ones.
  constexpr std::array areas{16 * 16, 32 * 32, 64 * 64, 64 * 128};
  constexpr std::array in_f32{128, 128, 256, 1024, 2048};
  constexpr std::array in_f64{128, 512, 1024, 8192, 8192};
  constexpr std::array truncated{512, 2048, 4096, 16384, 65536};
  const DType input = task.problem.a_type();
  if (input == DType::i8 || task.problem.epilogue.has_block_scales()) return 0;
  const bool truncates = design.instruction.truncates;
  // `mma::replay` models a single chain of truncating instructions.
  if (task.batch_invariant) return truncates ? 0 : invariant_block(task.problem).terms;
  const auto size = std::ranges::lower_bound(areas, design.tile.m * design.tile.n) - areas.begin();
  return (truncates ? truncated : input == DType::f64 ? in_f64 : in_f32).at(size);
}

// `DecodingLoader` holds each word of a compact format with its high bits and its fields, in a
// register each. It has an address for each of those, and two for each run of a tile.
int compact_registers(const Design& design, int threads, const OperandFormat& format) {
  if (!format.is_compact()) return 0;
  const QuantizedBlock block{format};
  const int word_codes = 32 / block.low_bits();
  int each = block.high_bits() != 0 ? 2 : 1;
  for (int f = 0; f < field::count; ++f) {
    if (format.code_format().has(field::Index(f)))
      each += f < field::super_scale ? std::max(1, 4 * word_codes / format.group) : 1;
  }
  const int words = ceil_div(design.tile.n * design.tile.k, word_codes * threads);
  const int runs = design.tile.k / (4 * word_codes);
  return each * (words + 2) + 4 * runs;
}

// Sums, two sets of fragments, and addresses. The compiler is held to this, so it errs upwards.
int estimate_registers(const Design& design, const Description& device, const Problem& p) {
  const DType input = p.a_type();
  const int warp_sides = design.tile.m / design.warps_m + design.tile.n / design.warps_n;
  const int fragments = warp_sides * (input == DType::f64 && !design.uses_mma() ? 2 : 1) / 4;
  const int threads = design.tile.warps * device.lanes;
  const auto for_copies = [&](const PanelDesign& panel) -> int {
    const int chunks = panel.bytes / 16 / threads + 1;
    if (design.is_staged)
      return 2 + ceil_div(panel.bytes, 16 * threads) *
                     (panel.fetch == Fetch::vectors ? 4 : 16 / std::min(size_of(input), 4));
    return chunks * (panel.fetch == Fetch::vectors || panel.fetch == Fetch::quantized ? 2 : 8);
  };
  const int held_codes = design.b.fetch == Fetch::quantized
                             ? design.b.bytes / design.warps_n / 4 / device.lanes * 2 + 8
                             : compact_registers(design, threads, p.b_format);
  const int widened = fp8_types.has(input) ? fragments : 0;
  // A triangle's early exit changes how a staged loop is scheduled.
  const int terms =
      (p.epilogue.is_fused() ? 8 : 0) + (p.epilogue.triangle && design.is_staged ? 24 : 0);
  // Totals in registers, and what a fold needs beside them.
  const int totals = design.fold_k == 0 || design.has_totals_in_memory
                         ? 0
                         : design.accum_registers + (device.profile.has.spare_registers ? 0 : 16);
  // The scaled sums, and a value and an address for each row and column that a lane has sums of.
  const int scaled = p.epilogue.has_block_scales() ? design.accum_registers + 64 : 0;
  const int total = design.accum_registers + totals + scaled +
                    (design.stages > 1 || !design.is_staged ? 2 : 1) * fragments +
                    for_copies(design.a) + for_copies(design.b) + held_codes + widened + terms + 36;
  return std::min(static_cast<int>(round_up(total, 8)), most_registers + 1);
}

int count_blocks_per_sm(const Design& design, const Description& device, const Problem& p) {
  const SmLimits& sm = device.profile.sm;
  const int threads = design.block_warps() * device.lanes;
  // Each scheduler has its own part of the registers, and holds whole warps.
  const int warps_each =
      sm.registers / sm.schedulers / (device.lanes * estimate_registers(design, device, p));
  return std::max(
      1, std::min(
             {sm.blocks, sm.threads / threads, sm.schedulers * warps_each * device.lanes / threads,
              device.shared_bytes_per_sm / (design.shared_bytes() + sm.reserved_shared_bytes)}));
}

std::string broken_shape(const Tile& tile, const Description& device) {
  for (const int side : {tile.m, tile.n, tile.k}) {
    if (side < atom || side > longest_side || side % atom != 0) {
      return concat("each side must be a multiple of ", atom, " from ", atom, " to ", longest_side,
                    ", and ", side, " is not");
    }
  }
  const int most_warps = most_threads / device.lanes;
  if (tile.warps < 1 || tile.warps > most_warps || !std::has_single_bit(unsigned(tile.warps))) {
    return concat("warps must be a power of two up to ", most_warps, ", since a block has at most ",
                  most_threads, " threads");
  }
  return "";
}

}  // namespace

InvariantBlock invariant_block(const Problem& p) {
  if (eight_bit_types.has(p.a_type()) || p.quantized()) return {128};
  if (half_types.has(p.a_type())) return {64};
  // L equal terms lose about L / 8 u, and a vendor's dot products share a short K among lanes.
  return p.k > 160  ? InvariantBlock{64, 161}
         : p.k > 64 ? InvariantBlock{32, 65}
                    : InvariantBlock{16};
}

bool copies_asynchronously(const Task& task, const Description& device) {
  const Problem& p = task.problem;
  // `cp.async` moves at least four bytes.
  const auto has_words = [&](const Operand& x) {
    return size_of(p.a_type()) >= 4 || x.row_stride == 1 || x.col_stride == 1;
  };
  if (!device.profile.has.cp_async || !has_words(p.a)) return false;
  if (!p.quantized()) return has_words(p.b);
  return half_types.has(p.a_type()) && p.k % p.b_format.group == 0 && !p.b_format.is_compact();
}

bool can_fetch_quantized(const Task& task, const Description& device) {
  return task.problem.quantized() && copies_asynchronously(task, device);
}

bool stores_vectors(const Problem& problem) {
  return row_alignment(problem.c, problem.output) >=
         16 / accumulator_bytes(problem.a_type()) * size_of(problem.output);
}

std::string broken_limit(const Task& task, const Description& device, const Tile& tile) {
  if (std::string shape = broken_shape(tile, device); !shape.empty()) return shape;
  if (const int depth = depth_multiple(task); tile.k % depth != 0) {
    return concat("with 8-bit or quantised operands its depth must be a multiple of ", depth);
  }
  if (task.problem.epilogue.has_block_scales() && scale_block % tile.k != 0)
    return concat("with block scales its depth must divide ", scale_block);
  const Design design = make_design(task, device, {.tile = tile});
  const int available = available_registers(tile, device);
  if (2 * design.accum_registers > available) {
    return concat("its sums need ", design.accum_registers,
                  " registers a thread, and the limit is ", available / 2, "; use a smaller tile",
                  available > most_registers ? " or more warps" : "");
  }
  if (design.bytes_per_matrix > device.shared_bytes_per_block) {
    return concat("it needs ", design.bytes_per_matrix,
                  " bytes of shared memory, and the limit on ", device.name, " is ",
                  device.shared_bytes_per_block, "; use a smaller tile");
  }
  return "";
}

Design make_design(const Task& task, const Description& device, const Config& config) {
  const Problem& p = task.problem;
  const Tile& tile = config.tile;
  Design design;
  design.tile = tile;
  design.stages = config.stages;
  design.warp_slices = config.warp_slices;
  design.is_staged =
      !copies_asynchronously(task, device) || (p.quantized() && tile.k != QuantizedBlock::k);
  design.splits = config.splits;
  design.slice_length = slice_length(p, config);
  design.instruction = instruction_of(task, device);
  // `FlushGuard` keeps two f32 for each warp, row and column after the slabs.
  const int guard_bytes = design.instruction.flushes
                              ? static_cast<int>(round_up(8 * (tile.warps + tile.m + tile.n), 128))
                              : 0;
  // Each warp down the tile adds an atom's rows to the slab of sums, which must fit.
  const int slab_row_bytes =
      config.warp_slices * (tile.n + slab_padding) * accumulator_bytes(p.a_type());
  arrange_warps(design,
                (device.shared_bytes_per_block - guard_bytes) /
                    (slab_row_bytes * atom * (design.uses_mma() ? 1 : 2)),
                can_fetch_quantized(task, device) ? p.weight_format().bits() / 2 : 1);
  // Four rows to a lane make FMA's loads 16 bytes wide.
  const bool tall = !design.uses_mma() && tile.m / design.warps_m % (2 * atom) == 0;
  design.atom_m = tall ? 2 * atom : atom;
  design.a = design_panel(p.a, tile.m, task, device, design);
  design.b = p.quantized() ? design_quantized_panel(task, device, design)
                           : design_panel(p.b.transposed(), tile.n, task, device, design);
  const int stage_bytes = design.a.bytes + design.b.bytes;
  const int slab_rows = design.warps_m * design.atom_m;
  design.bytes_per_matrix =
      std::max(design.stages * stage_bytes, slab_rows * slab_row_bytes + guard_bytes);
  design.slabs_at_once =
      std::min(tile.m, (design.bytes_per_matrix - guard_bytes) / slab_row_bytes) / slab_rows;
  while (tile.m / slab_rows % design.slabs_at_once != 0) --design.slabs_at_once;
  // Four lanes of `mma.sync` hold 64 bytes of a row of f64.
  design.stores_runs = p.a_type() == DType::f64 && design.uses_mma() &&
                       device.profile.has.ldmatrix && design.warp_slices == 1 &&
                       !p.epilogue.is_fused();
  design.matrices_per_block = count_matrices_per_block(task, device, design);
  design.accum_registers = tile.m * tile.n / (design.warps_m * design.warps_n * device.lanes) *
                           (accumulator_bytes(p.a_type()) / 4);
  const std::int64_t fold_k = round_up(fold_length(task, design), tile.k);
  if (fold_k < design.slice_length) design.fold_k = static_cast<int>(fold_k);
  // Totals go to local memory if the registers cannot hold them too.
  const int lookahead = device.profile.has.early_loads && !design.uses_mma() ? 32 : 0;
  design.has_totals_in_memory =
      design.fold_k != 0 &&
      estimate_registers(design, device, p) + lookahead >= available_registers(tile, device);
  design.blocks_per_sm = count_blocks_per_sm(design, device, p);
  return design;
}

}  // namespace tilemul::gpu::portable
