// A dense row-major matrix on a GPU, with a copy on the host.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "core/elements.hpp"
#include "tilemul/tilemul.hpp"
#include "verify/random.hpp"

namespace tilemul {

class Matrix {
 public:
  // Standard normal.
  Matrix(Device device, DType dtype, std::int64_t rows, std::int64_t cols, std::uint64_t seed = 0)
      : host_(Device::cpu(), rows * cols * size_of(dtype)),
        device_(device, host_.size()),
        on_host_(host_.view(dtype, rows, cols)) {
    verify::fill_random(on_host_, seed);
    upload();
  }

  // On the device: the first `rows`, or all.
  View view(std::int64_t rows = -1) const {
    return device_.view(on_host_.dtype, rows < 0 ? on_host_.rows : rows, on_host_.cols);
  }

  ConstView download() const {
    device_.read(host_.data(), host_.size());
    return on_host_;
  }

  std::string bytes(std::int64_t rows = -1) const {
    std::string bytes(view(rows).rows * on_host_.cols * size_of(on_host_.dtype), '\0');
    device_.read(bytes.data(), bytes.size());
    return bytes;
  }

  void set(std::int64_t row, std::int64_t col, double value) {
    store_element(on_host_.dtype, element_address(on_host_, 0, row, col), value);
    upload();
  }

  void fill(const std::function<double(std::int64_t, std::int64_t)>& value_at) {
    for (std::int64_t row = 0; row < on_host_.rows; ++row) {
      for (std::int64_t col = 0; col < on_host_.cols; ++col) {
        store_element(on_host_.dtype, element_address(on_host_, 0, row, col), value_at(row, col));
      }
    }
    upload();
  }

 private:
  void upload() { device_.write(host_.data(), host_.size()); }

  Buffer host_;
  Buffer device_;
  View on_host_;
};

inline Matrix product(const Matrix& a, const Matrix& b, DType output, const Options& options = {}) {
  Matrix c(a.view().device, output, a.view().rows, b.view().cols);
  matmul(a.view(), b.view(), c.view(), options);
  return c;
}

}  // namespace tilemul
