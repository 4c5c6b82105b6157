#include "cpu/structured/stored_triangle.hpp"

#include <algorithm>

#include "core/type_rules.hpp"

namespace tilemul::cpu {
namespace {

using std::int64_t;

template <class T, int parts>
void copy_diagonal_block(const StoredTriangle& x, Range rows, Range cols, const Matrix& to) {
  for (int64_t i = rows.begin; i < rows.end(); ++i) {
    const int64_t end = std::min(x.lower ? i + 1 : rows.end(), cols.end());
    for (int64_t j = std::max(x.lower ? rows.begin : i, cols.begin); j < end; ++j) {
      const T* source = reinterpret_cast<const T*>(from(x.matrix, i, j).data);
      T* target = reinterpret_cast<T*>(from(to, i - rows.begin, j - cols.begin).data);
      target[0] = source[0];
      if (parts == 2) target[1] = x.conjugate ? -source[1] : source[1];
    }
  }
}

}  // namespace

void StoredTriangle::copy(const Kernels& kernels, Range rows, Range cols, const Matrix& to) const {
  const int64_t begin = lower ? cols.begin : std::max(cols.begin, rows.end());
  const int64_t end = lower ? std::min(cols.end(), rows.begin) : cols.end();
  const int parts = parts_of(dtype);
  if (begin < end) {
    const Matrix corner = from(matrix, rows.begin, begin);
    Packing packing{{corner.data, corner.row_stride, corner.col_stride / parts},
                    rows.size,
                    parts * (end - begin),
                    from(to, 0, begin - cols.begin).data,
                    to.row_stride};
    packing.conjugate = conjugate;
    row_packer(kernels, dtype)(packing);
  }
  with_part_type(dtype, [&]<class T>(T /*type*/) {
    (parts == 2 ? copy_diagonal_block<T, 2> : copy_diagonal_block<T, 1>)(*this, rows, cols, to);
  });
}

}  // namespace tilemul::cpu
