// A vector times a matrix, c = a B, at the speed of memory.
//
// A block's threads form a grid whose x runs the way that B is contiguous. Each thread takes 16
// bytes of B at a time, and has DEPTH steps along K in flight.
//
//   ALONG_K: x splits K, and y the outputs,     otherwise: x splits the outputs, and y splits K
//   of which a thread has OUTPUTS
//
// Where lines are read by the element, a thread's lie THREADS_X apart, so that a warp's are
// adjacent.
//
// Other constants: INPUT, OUTPUT, THREADS, THREADS_X, RESIDENT_THREADS (per compute unit), ACCESS,
// and CONTIGUOUS, which says that the lines that are read have a stride of 1.
#include "dialect.h"
#include "divide.h"
#include "epilogue.h"
#include "line_reader.h"

namespace tilemul::gpu::gemv {

using Input = INPUT;
using Output = OUTPUT;
using Sum = SumOf<Input>;
using Reader = LineReader<Input, Access::ACCESS>;

TM_CONSTANT int width = Reader::width;
TM_CONSTANT int threads_y = THREADS / THREADS_X;
TM_CONSTANT int sums_per_thread = ALONG_K ? OUTPUTS : width;
TM_CONSTANT int block_n = (ALONG_K ? threads_y : THREADS_X) * sums_per_thread;

// Along x: from one of a thread's elements to the next, and from its first to the next thread's.
TM_CONSTANT bool interleaved = Access::ACCESS == Access::elements;
TM_CONSTANT int element_spacing = interleaved ? THREADS_X : 1;
TM_CONSTANT int thread_spacing = interleaved ? 1 : width;

// How many elements a thread reads, when `left` remain from its first.
TM_FUNCTION int own_count(int left) {
  return count_of((left + element_spacing - 1) / element_spacing, width);
}

struct Sums {
  Sum at[sums_per_thread];
};

// A thread's part of the product.
struct Part {
  Index a;  // The offset of its first element, from the operand's origin.
  Index b;
  int k_left;  // From there to the end of the piece of K.
  int n_left;  // And to the last output, or further than a block reaches.
  bool early;  // Its first loads are worth prefetching: the previous kernel may still be running.
  bool first;  // It has the first output. If all prefetched the vector, they would queue at its
               // lines.
  int lead;    // From its first element to the 16 bytes that it prefetches.
};

// For a B whose columns are contiguous: dot products.
TM_FUNCTION Sums sum_along_k(Part part, Reader a, Reader b, Index column_stride) {
  constexpr int step = THREADS_X * width;
  constexpr int step_in_reads = step / element_spacing;
  if (part.early) {
    TM_UNROLL
    for (int i = 0; i < DEPTH * OUTPUTS; ++i) {
      const int j = i % OUTPUTS;
      const int k = i / OUTPUTS * step + part.lead;
      b.prefetch(part.b + j * column_stride + k, k < part.k_left && j < part.n_left);
      if (j == 0) a.prefetch(part.a + k, part.first && k < part.k_left);
    }
  }
  wait_for_previous_kernel();
  allow_next_kernel();

  Sums sums = {};
  for (; part.k_left > 0; part.k_left -= DEPTH * step) {
    Reader::Pending a_words[DEPTH];
    Reader::Pending b_words[DEPTH][OUTPUTS];
    TM_UNROLL
    for (int d = 0; d < DEPTH; ++d) {
      const int count = own_count(part.k_left - d * step);
      TM_UNROLL
      for (int j = 0; j < OUTPUTS; ++j) {
        b_words[d][j] = b.start(part.b + j * column_stride, j < part.n_left ? count : 0);
      }
      a_words[d] = a.start(part.a, count);
      part.a += step_in_reads * a.step;
      part.b += step_in_reads * b.step;
    }
    TM_UNROLL
    for (int d = 0; d < DEPTH; ++d) {
      const int count = own_count(part.k_left - d * step);
      const auto x = a.finish(a_words[d], count);
      TM_UNROLL
      for (int j = 0; j < OUTPUTS; ++j) {
        const auto y = b.finish(b_words[d][j], count);
        TM_UNROLL
        for (int i = 0; i < width; ++i)
          sums.at[j] = multiply_add(widen(x.at[i]), widen(y.at[i]), sums.at[j]);
      }
    }
  }
  return sums;
}

// For a B whose rows are contiguous: a weighted sum of rows.
TM_FUNCTION Sums sum_along_n(Part part, Reader a, Reader b, Index row_stride) {
  const int count = own_count(part.n_left);
  if (part.early) {
    TM_UNROLL
    for (int k = 0; k < DEPTH * threads_y; k += threads_y) {
      b.prefetch(part.b + k * row_stride + part.lead, k < part.k_left && part.lead < part.n_left);
      a.prefetch(part.a + k * a.step, part.first && k < part.k_left);
    }
  }
  wait_for_previous_kernel();
  allow_next_kernel();

  Sums sums = {};
  for (; part.k_left > 0; part.k_left -= DEPTH * threads_y) {
    Input x[DEPTH];
    Reader::Pending words[DEPTH];
    TM_UNROLL
    for (int d = 0; d < DEPTH; ++d) {
      const bool inside = d * threads_y < part.k_left;
      words[d] = b.start(part.b, inside ? count : 0);
      x[d] = Input{};
      if (inside) x[d] = a.data[a.span.origin + part.a];
      part.a += threads_y * a.step;
      part.b += threads_y * row_stride;
    }
    TM_UNROLL
    for (int d = 0; d < DEPTH; ++d) {
      const auto y = b.finish(words[d], width);  // What lies past the last output is not stored.
      TM_UNROLL
      for (int i = 0; i < sums_per_thread; ++i)
        sums.at[i] = multiply_add(widen(x[d]), widen(y.at[i % width]), sums.at[i]);
    }
  }
  return sums;
}

// The threads that split K are `spacing` apart. Those of a warp add up by shuffles, and the groups
// that remain meet in shared memory, as `partials[group][output]`.
TM_CONSTANT int spacing = ALONG_K ? 1 : THREADS_X;
TM_CONSTANT int sharers = ALONG_K ? THREADS_X : threads_y;
TM_CONSTANT int sharers_in_warp = greatest(1, least(int(sharers), lanes / spacing));
TM_CONSTANT int groups = sharers / sharers_in_warp;

TM_FUNCTION void add_up_and_store(TM_LOCAL const GemvParams& p, Place place, Sums sums, int sharer,
                                  int first_output, Index outputs_left, TM_GLOBAL Output* c) {
  const Epilogue<Sum, Output> epilogue(p.product);
  TM_SHARED Sum* partials = place.shared_as<Sum>();
  TM_UNROLL
  for (int i = 0; i < sums_per_thread; ++i) {
    TM_UNROLL
    for (int apart = 1; apart < sharers_in_warp; apart *= 2)
      sums.at[i] += shuffle_xor(sums.at[i], apart * spacing);
  }
  TM_UNROLL
  for (int i = 0; i < sums_per_thread; ++i) {
    const int output = first_output + i * (ALONG_K ? 1 : element_spacing);
    if (sharer % sharers_in_warp != 0) continue;
    if (groups > 1) {
      partials[sharer / sharers_in_warp * block_n + output] = sums.at[i];
    } else if (output < outputs_left) {
      epilogue.store(c + output * p.product.c.col, sums.at[i]);
    }
  }
  if (groups == 1) return;
  barrier();  // Every group's partial sums are in.
  for (int output = place.thread_index; output < least(Index(block_n), outputs_left);
       output += THREADS) {
    Sum total = partials[output];
    TM_UNROLL
    for (int group = 1; group < groups; ++group) total += partials[group * block_n + output];
    epilogue.store(c + output * p.product.c.col, total);
  }
}

}  // namespace tilemul::gpu::gemv

using namespace tilemul::gpu;
using namespace tilemul::gpu::gemv;

TM_KERNEL(tilemul_gemv, THREADS, RESIDENT_THREADS / THREADS, TM_BUFFER(0, const Input, a),
          TM_BUFFER(1, const Input, b), TM_BUFFER(2, Output, c), TM_PARAMS(3, GemvParams, params)) {
  const Place place = TM_PLACE;
  const GemvParams p = params;
  const int x = u32(place.thread_index) % THREADS_X;
  const int y = u32(place.thread_index) / THREADS_X;
  const Division across = divide(place.block_x, p.blocks_n);
  const Division down = divide(across.quotient, p.pieces);
  const Index block_col = Index(across.remainder) * block_n;
  const Index piece = down.remainder;
  const Index batch = down.quotient;
  const int first_output = ALONG_K ? y * OUTPUTS : x * thread_spacing;
  const int first_k = ALONG_K ? x * thread_spacing : y;
  const Index k = piece * p.piece_length + first_k;
  const Index col = block_col + first_output;
  const Strides strides = p.product.b;
  const Part part = {batch * p.product.a.batch + k * p.product.a.col,
                     batch * strides.batch + k * strides.row + col * strides.col,
                     int(least(p.product.k - k, p.piece_length - first_k)),
                     count_of(p.product.n - col, block_n),
                     CONTIGUOUS && place.block_x < p.first_wave,
                     col == 0,
                     x * (width - thread_spacing)};

  // Steps that the compiler can see become part of the loads' instructions.
  const Index a_step =
      !ALONG_K ? p.product.a.col : (CONTIGUOUS ? 1 : p.product.a.col) * element_spacing;
  const Index b_step = (CONTIGUOUS ? 1 : ALONG_K ? strides.row : strides.col) * element_spacing;
  const Reader vector = {a, p.a, a_step};
  const Reader matrix = {b, p.b, b_step};
  const Sums sums = ALONG_K ? sum_along_k(part, vector, matrix, strides.col)
                            : sum_along_n(part, vector, matrix, strides.row);
  add_up_and_store(
      p, place, sums, ALONG_K ? x : y, first_output, p.product.n - block_col,
      c + batch * p.product.c.batch + piece * p.piece_stride + block_col * p.product.c.col);
}
