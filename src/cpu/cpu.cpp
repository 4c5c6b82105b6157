#include "cpu/cpu.hpp"

#include "core/elements.hpp"

namespace tilemul::cpu {

// A plain loop.
void matmul(const Problem& p, const Options& /*options*/) {
  const auto at = [](const Operand& x, DType dtype, std::int64_t batch, std::int64_t row,
                     std::int64_t col) {
    return static_cast<char*>(x.address()) +
           (batch * x.batch_stride + row * x.row_stride + col * x.col_stride) * size_of(dtype);
  };
  for (std::int64_t batch = 0; batch < p.batch; ++batch) {
    for (std::int64_t row = 0; row < p.m; ++row) {
      for (std::int64_t col = 0; col < p.n; ++col) {
        double sum = 0;
        for (std::int64_t i = 0; i < p.k; ++i) {
          sum += load_element(p.input, at(p.a, p.input, batch, row, i)) *
                 load_element(p.input, at(p.b, p.input, batch, i, col));
        }
        char* c = at(p.c, p.output, batch, row, col);
        const double old = p.beta == 0 ? 0 : p.beta * load_element(p.output, c);
        store_element(p.output, c, p.alpha * sum + old);
      }
    }
  }
}

std::size_t workspace_size(const Problem& /*problem*/, const Options& /*options*/) { return 0; }

Explanation explain(const Problem& /*problem*/, const Options& /*options*/) {
  return {Device::cpu(), "loop", "a plain loop on one thread", 0};
}

void prepare(const Problem& /*problem*/, const Options& /*options*/) {}

DeviceInfo device_info() { return {Device::cpu(), "CPU", "generic", 1, 0}; }

void set_num_threads(int /*threads*/) {}
int num_threads() { return 1; }

}  // namespace tilemul::cpu
