// For passes that visit each element of a matrix once, and whose operands may lie either way. A
// block takes a square, and a warp a patch of it that has whole sectors in both directions.
#pragma once

#include "gpu/device/dialect.h"
#include "gpu/device/divide.h"

namespace tilemul::gpu {

template <int element_bytes>
struct SquareShare {
  TM_CONSTANT int count = square_side * square_side / square_threads;  // Elements of a thread.
  TM_CONSTANT int width = element_bytes < 4 ? 16 : 8;
  TM_CONSTANT int height = square_threads / square_side;

  Index matrix;
  Index first_row;
  Index col;
  int inside;  // So many of them lie in the matrix.

  TM_FUNCTION SquareShare(Squares squares, Place place) {
    const Division across = divide(place.block_x, squares.across);
    const Division down = divide(across.quotient, squares.down);
    const u32 t = place.thread_index;
    matrix = down.quotient;
    first_row = Index(down.remainder) * square_side + t / width % height;
    col = Index(across.remainder) * square_side + t / (width * height) * width + t % width;
    const Index rows = (squares.rows - first_row + height - 1) / height;
    inside = col < squares.cols ? int(least<Index>(rows, count)) : 0;
  }

  TM_FUNCTION Index row(int i) const { return first_row + i * height; }
  TM_FUNCTION Index offset(int i, Strides x) const {
    return matrix * x.batch + row(i) * x.row + col * x.col;
  }
};

}  // namespace tilemul::gpu
