// The Hopper kernel's three ways from accumulators to C.
//
// With g = lane / 4 and t = lane % 4, a warp's `sums[i]` belongs to its row g + 8 (i / 2 % 2) and
// to column 8 (i / 4) + 2t + i % 2.
#pragma once

#include "epilogue.h"
#include "hopper/pipeline.h"

namespace tilemul::gpu::hopper {

using Sums = f32[block_n / 2];

// Where a thread's sums belong.
struct Fragment {
  u32 thread = thread_now();

  TM_FUNCTION int row(int i) const { return thread % lanes / 4 + 8 * (i / 2 % 2); }
  TM_FUNCTION int col(int i) const { return 8 * (i / 4) + thread % 4 * 2 + i % 2; }
  TM_FUNCTION int first_row_of_warp() const { return thread / lanes * warp_m; }
};

// A part of C. Its lines are its rows, or its columns if C is transposed.
struct Patch {
  Output* origin;
  int rows;  // That lie inside C. May be negative.
  int cols;

  TM_FUNCTION static Patch of(const Params& p, Output* c, const Job& job, int first_row, int height) {
    const Strides& s = p.product.c;
    const int row = job.row + first_row;
    return {c + job.batch * s.batch + job.piece * p.piece_stride + row * s.row + job.col * s.col,
            least(height, int(p.product.m) - row), least(int{block_n}, int(p.product.n) - job.col)};
  }

  TM_FUNCTION bool holds(int row, int col) const { return row < rows && col < cols; }
  TM_FUNCTION Output* at(const Params& p, int row, int col) const {
    return origin + row * p.product.c.row + col * p.product.c.col;
  }

  TM_FUNCTION int lines() const { return C_TRANSPOSED ? cols : rows; }
  TM_FUNCTION int run() const { return C_TRANSPOSED ? rows : cols; }
  TM_FUNCTION Output* line(const Params& p, int index) const {
    return C_TRANSPOSED ? at(p, 0, index) : at(p, index, 0);
  }
  TM_FUNCTION Output* in_line(const Params& p, int index, int place) const {
    return C_TRANSPOSED ? at(p, place, index) : at(p, index, place);
  }
};

// Applies the epilogue but for the rounding. All of the old C is read before any is written, so
// that the loads overlap.
TM_FUNCTION void finish_sums(const Params& p, const Patch& warp, Sums& sums) {
  const Epilogue<f32, Output> epilogue(p.product);
  if constexpr (READS_C) {
    const Fragment own;
    const Output* columns = warp.at(p, own.row(0), own.col(0));
    const int rows_left = warp.rows - own.row(0);
    const int cols_left = warp.cols - own.col(0);
#pragma unroll
    for (int i = 0; i < block_n / 2; ++i) {
      const int row = 8 * (i / 2 % 2);
      const bool inside = row < rows_left && 8 * (i / 4) + i % 2 < cols_left;
      const Output old = inside ? columns[row * p.product.c.row + i % 2 * p.product.c.col] : Output{};
      sums[i] = epilogue.finish(sums[i], old);
      if (i % 4 == 3) columns += 8 * p.product.c.col;
    }
  } else {
#pragma unroll
    for (f32& sum : sums) sum = epilogue.finish(sum);
  }
}

// The first way: straight from registers.
TM_FUNCTION void store_directly(const Params& p, const Patch& warp, const Sums& sums) {
  const Fragment own;
  if (!C_TRANSPOSED && p.c_aligned && warp.cols % 2 == 0) {
#pragma unroll
    for (int i = 0; i < block_n / 2; i += 2) {
      if (!warp.holds(own.row(i), own.col(i))) continue;
      store_global(warp.line(p, own.row(i)) + own.col(i),
                   Vector<Output, 2>{narrow<Output>(sums[i]), narrow<Output>(sums[i + 1])});
    }
    return;
  }
#pragma unroll
  for (int i = 0; i < block_n / 2; ++i) {
    if (!warp.holds(own.row(i), own.col(i))) continue;
    *warp.at(p, own.row(i), own.col(i)) = narrow<Output>(sums[i]);
  }
}

// The second way, for 16-bit outputs. Rounded, a tile takes half as many registers and can wait
// there while the tensor cores start on the next one. Each tile of K then takes one chunk through
// shared memory, which turns fragments into whole lines.
template <class Narrow>
class StagedStore {
  static constexpr int chunk_pairs = chunk_n / 4;
  static constexpr int chunks = (block_n + chunk_n - 1) / chunk_n;
  static constexpr int lines = shape.staging_lines();
  static constexpr int run = shape.staging_run();
  static constexpr int pitch_bytes = shape.staging_pitch_bytes();
  static constexpr int staging_offset = shape.staging_offset();
  static constexpr int staging_bytes = shape.staging_bytes();
  static constexpr int word_length = word_bytes / 2;

 public:
  TM_FUNCTION bool has_work() const { return rest_.cols > 0; }

  TM_FUNCTION void take(const Patch& warp, const Sums& sums) {
#pragma unroll
    for (int i = 0; i < block_n / 4; ++i) pairs_[i] = narrow_pair(Narrow{}, sums[2 * i], sums[2 * i + 1]);
    rest_ = warp;
  }

  TM_FUNCTION void store_chunk(const Params& p) {
    const u32 thread = thread_now();
    const u32 lane = thread % lanes;
    const int staging = staging_offset + thread / lanes * staging_bytes;
    stage_chunk(staging, lane);
    const Patch chunk{rest_.origin, rest_.rows, least(rest_.cols, int{chunk_n})};
    if (p.c_aligned && chunk.run() % word_length == 0) {
      store_words(p, chunk, staging, lane);
    } else {
      store_elements(p, chunk, staging, lane);
    }
    rest_ = {rest_.at(p, 0, chunk_n), rest_.rows, rest_.cols - chunk_n};
    // Registers cannot be indexed, so the chunks move up.
#pragma unroll
    for (int i = 0; i < (chunks - 1) * chunk_pairs; ++i) pairs_[i] = pairs_[i + chunk_pairs];
  }

 private:
  TM_FUNCTION void stage_chunk(int staging, u32 lane) const {
    const int own = C_TRANSPOSED ? (lane % 8 + lane / 16 * 8) * pitch_bytes + lane / 8 % 2 * word_bytes
                                 : lane % 16 * pitch_bytes + lane / 16 * word_bytes;
    constexpr int next_16_columns = C_TRANSPOSED ? 16 * pitch_bytes : 2 * word_bytes;
    __syncwarp();  // The last chunk has been read.
#pragma unroll
    for (int i = 0; i < chunk_n / 16; ++i) {
      store_matrices<C_TRANSPOSED>(shared_address(staging + own + i * next_16_columns), pairs_ + 4 * i);
    }
    __syncwarp();
  }

  static TM_FUNCTION void store_words(const Params& p, const Patch& chunk, int staging, u32 lane) {
    constexpr int line_words = run / word_length;
    const int place = lane % line_words * word_length;
#pragma unroll
    for (int first = 0; first < lines; first += lanes / line_words) {
      const int line = first + lane / line_words;
      const auto word = load_shared<word_length>(shared_at<Output>(staging + line * pitch_bytes) + place);
      if (line < chunk.lines() && place < chunk.run()) store_global(chunk.line(p, line) + place, word);
    }
  }

  // A warp's lanes lie along a line, so unaligned lines still leave in few transactions.
  static TM_FUNCTION void store_elements(const Params& p, const Patch& chunk, int staging, u32 lane) {
    constexpr int line_lanes = least(run, int{lanes});
    const int place = lane % line_lanes;
#pragma unroll 4
    for (int line = lane / line_lanes; line < chunk.lines(); line += lanes / line_lanes) {
#pragma unroll
      for (int first = 0; first < run; first += line_lanes) {
        const Output value = shared_at<Output>(staging + line * pitch_bytes)[first + place];
        if (first + place < chunk.run()) *chunk.in_line(p, line, first + place) = value;
      }
    }
  }

  u32 pairs_[chunks * chunk_pairs] = {};
  Patch rest_{nullptr, 0, 0};
};

// The third way, when a cluster's blocks hold one tile's sums for different pieces of K. Each puts
// them in its shared memory, then adds up a share of the tile over all blocks, in K's order.
class ClusterSum {
  static constexpr int pitch = shape.partial_pitch();
  static constexpr int line_quads = shape.partial_run() / 4;
  // A thread has this many quads, from this many blocks, in flight.
  static constexpr int quads = block_n >= 128 ? 4 : block_n >= 64 ? 2 : 1;
  static constexpr int blocks = block_n >= 64 ? 2 : 4;

 public:
  static TM_FUNCTION void store(const Params& p, const Patch& tile, const Sums& sums) {
    sync_first<consumer_threads>();  // No warp is still reading the stages.
    publish(sums);
    publish_to_cluster();
    cluster_sync();
    const int step = p.pieces * consumer_threads;
    const int end = tile.lines() * line_quads;
    for (int first = blockIdx.x % p.pieces * consumer_threads + threadIdx.x; first < end; first += quads * step) {
      Vector<f32, 4> totals[quads];
      add_up(p, first, step, end, totals);
#pragma unroll
      for (int i = 0; i < quads; ++i) {
        if (first + i * step < end) store_quad(p, tile, first + i * step, totals[i]);
      }
    }
    cluster_sync();  // This block's memory must outlast the others' reads.
  }

 private:
  static TM_FUNCTION void publish(const Sums& sums) {
    const Fragment own;
    f32* partials = shared_at<f32>(stages_offset);
#pragma unroll
    for (int i = 0; i < block_n / 2; i += 2) {
      const int row = own.first_row_of_warp() + own.row(i);
      if constexpr (C_TRANSPOSED) {
        partials[own.col(i) * pitch + row] = sums[i];
        partials[own.col(i + 1) * pitch + row] = sums[i + 1];
      } else {
        store_shared(partials + row * pitch + own.col(i), Vector<f32, 2>{sums[i], sums[i + 1]});
      }
    }
  }

  static TM_FUNCTION void add_up(const Params& p, int first, int step, int end, Vector<f32, 4> (&totals)[quads]) {
#pragma unroll
    for (auto& total : totals) total = {};
    for (u32 first_block = 0; first_block < p.pieces; first_block += blocks) {
      Vector<f32, 4> parts[blocks][quads] = {};
#pragma unroll
      for (int i = 0; i < blocks * quads; ++i) {
        const u32 block = first_block + i / quads;
        const u32 quad = first + i % quads * step;
        const int place = quad / line_quads * pitch + quad % line_quads * 4;
        if (block < p.pieces && quad < end) {
          parts[i / quads][i % quads] = load_from_block(shared_address(stages_offset + 4 * place), block);
        }
      }
#pragma unroll
      for (int i = 0; i < blocks * quads * 4; ++i) {
        totals[i / 4 % quads].at[i % 4] += parts[i / 4 / quads][i / 4 % quads].at[i % 4];
      }
    }
  }

  static TM_FUNCTION void store_quad(const Params& p, const Patch& tile, u32 quad, Vector<f32, 4> sums) {
    const Epilogue<f32, Output> epilogue(p.product);
    const int line = quad / line_quads;
    const int place = quad % line_quads * 4;
    if (!READS_C && p.c_aligned && place + 4 <= tile.run()) {
      Vector<Output, 4> values;
#pragma unroll
      for (int i = 0; i < 4; ++i) values.at[i] = narrow<Output>(epilogue.finish(sums.at[i]));
      return store_global(tile.line(p, line) + place, values);
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (place + i < tile.run()) epilogue.store(tile.in_line(p, line, place + i), sums.at[i]);
    }
  }
};

}  // namespace tilemul::gpu::hopper
