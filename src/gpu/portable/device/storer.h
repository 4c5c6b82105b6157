// Carries finished sums from shared memory through the epilogue to C, some slabs of rows at a time.
// The detour lets a warp write whole lines of memory, whichever lanes held the sums. Where the
// lanes' own sums fill whole sectors, as those of f64 do, they may go straight to C.
#pragma once

#include "gpu/device/dialect.h"
#include "gpu/device/epilogue.h"
#include "gpu/portable/device/panel.h"
#include "gpu/portable/device/params.h"

namespace tilemul::gpu {

// Shared memory has `slices` arrays of `rows` x `cols`, one after the other, which are added in
// order.
template <class Accumulator, class Output, int rows, int cols, int pitch, int slices, int threads>
class Storer {
 public:
  TM_CONSTANT int width = 16 / sizeof(Accumulator);
  TM_CONSTANT int shared_bytes = slices * rows * pitch * sizeof(Accumulator);

  // `origin` is the block's first element, with `rows_left` and `cols_left` from there on.
  TM_FUNCTION Storer(TM_GLOBAL Output* origin, EpilogueOperands operands, TileParams params,
                     Index rows_left, Index cols_left)
      : epilogue_(params.product),
        operands_(operands),
        next_(origin),
        strides_(params.product.c),
        rows_left_(int(least<Index>(rows_left, 1 << 30))),
        cols_valid_(int(least<Index>(cols_left, cols))),
        in_vectors_(params.stores_vectors != 0 && cols_valid_ % width == 0) {}

  TM_FUNCTION bool is_done() const { return rows_left_ <= 0; }

  TM_FUNCTION void store_slabs(TM_SHARED const Accumulator* accum, int thread_index) {
    if (epilogue_.reads_c) {
      store_rows<1, true>(accum, thread_index);
    } else if (in_vectors_) {
      store_rows<width, false>(accum, thread_index);
    } else {
      store_rows<1, false>(accum, thread_index);
    }
    next_ += rows * strides_.row;
    operands_ = operands_.from(0, rows, 0);
    rows_left_ -= rows;
  }

  // Whether `store_run` serves, for a product with no terms in its epilogue.
  TM_FUNCTION bool takes_runs() const { return in_vectors_ && !epilogue_.reads_c; }

  // The place is counted from the block's first element.
  TM_FUNCTION void store_run(int row, int col, Vector<Accumulator, width> accum) const {
    const Vector<Output, width> values = finish<width, false>(accum, {}, {}, {}, {});
    if (row < rows_left_ && col < cols_valid_)
      stream_global(next_ + row * strides_.row + col, values);
  }

 private:
  template <int count, bool reads_c>
  TM_FUNCTION void store_rows(TM_SHARED const Accumulator* accum, int thread_index) const {
    using Share = Spread<rows, cols / count, threads>;
    const Share share(thread_index);
    const Index step = count == 1 ? strides_.col : count;
    const int rows_valid = least(rows_left_, rows);
    TM_GLOBAL Output* c = next_ + share.line(0) * strides_.row + share.chunk(0) * step;
    Array<EpilogueTerms, count> col_terms[Share::chunks_each];
    TM_UNROLL
    for (int i = 0; i < Share::chunks_each * count; ++i) {
      const int col = share.chunk(i / count) * count + i % count;
      col_terms[i / count].at[i % count] = operands_.of_col(least(col, cols_valid_ - 1));
    }
    // A thread starts the loads of several rows before it needs the first.
    constexpr int together =
        count == 1 ? 1 : greatest(least(8 / slices / Share::chunks_each, Share::lines_each), 1);
    TM_NO_UNROLL
    for (int first = share.line(0); first < rows_valid; first += together * Share::down) {
      Vector<Accumulator, count> loaded[together][Share::chunks_each];
      EpilogueTerms row_terms[together];
      ElementTerms<count> elements[together][Share::chunks_each];
      TM_UNROLL
      for (int i = 0; i < together; ++i) {
        const int row = least(first + i * Share::down, rows_valid - 1);
        row_terms[i] = operands_.of_row(row);
        TM_UNROLL
        for (int j = 0; j < Share::chunks_each; ++j) {
          const int col = share.chunk(j) * count;
          const bool inside = first + i * Share::down < rows_valid && col < cols_valid_;
          elements[i][j] = operands_.template of_elements<count>(row, col, inside ? count : 0);
          loaded[i][j] = add_slices<count>(accum + row * pitch + col);
        }
      }
      TM_UNROLL
      for (int i = 0; i < together; ++i, c += Share::down * strides_.row) {
        const int cols_valid = first + i * Share::down < rows_valid ? cols_valid_ : 0;
        Vector<Output, count> values[Share::chunks_each] = {};
        TM_UNROLL
        for (int j = 0; j < Share::chunks_each; ++j) {
          if (reads_c && share.chunk(j) * count < cols_valid)
            values[j] = load_global<count>(c + j * Share::across * step);
        }
        TM_UNROLL
        for (int j = 0; j < Share::chunks_each; ++j) {
          values[j] = finish<count, reads_c>(loaded[i][j], values[j], row_terms[i], col_terms[j],
                                             elements[i][j]);
          if (share.chunk(j) * count < cols_valid)
            store_global(c + j * Share::across * step, values[j]);
        }
      }
    }
  }

  template <int count>
  TM_FUNCTION static Vector<Accumulator, count> add_slices(TM_SHARED const Accumulator* from) {
    Vector<Accumulator, count> total = load_shared<count>(from);
    TM_UNROLL
    for (int slice = 1; slice < slices; ++slice) {
      const Vector<Accumulator, count> part = load_shared<count>(from + slice * rows * pitch);
      TM_UNROLL
      for (int i = 0; i < count; ++i) total.at[i] += part.at[i];
    }
    return total;
  }

  template <int count, bool reads_c>
  TM_FUNCTION Vector<Output, count> finish(Vector<Accumulator, count> accum,
                                           Vector<Output, count> c, EpilogueTerms row,
                                           Array<EpilogueTerms, count> col,
                                           ElementTerms<count> elements) const {
    TM_UNROLL
    for (int i = 0; i < count; ++i) {
      const EpilogueTerms terms = elements.complete(i, join(row, col.at[i]));
      c.at[i] = narrow<Output>(reads_c ? epilogue_.finish(accum.at[i], c.at[i], terms)
                                       : epilogue_.finish(accum.at[i], terms));
    }
    return c;
  }

  Epilogue<Accumulator, Output> epilogue_;
  EpilogueOperands operands_;
  TM_GLOBAL Output* next_;
  Strides strides_;
  int rows_left_;
  int cols_valid_;
  bool in_vectors_;
};

}  // namespace tilemul::gpu
