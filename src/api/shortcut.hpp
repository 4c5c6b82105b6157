// The way to a kernel in a few nanoseconds, for a tiny product on the CPU. It is all inline, so
// that the BLAS overlay's views need never exist in memory.
//
// It takes only calls that `make_problem` would accept and leave as they are, and that would reach
// the same kernels. Every other call, valid or not, goes the usual way.
#pragma once

#include <atomic>
#include <cstdint>

#include "core/problem.hpp"
#include "cpu/tiny.hpp"

namespace tilemul::detail {

// Null until a product has gone the usual way and found that none is to be traced.
[[gnu::visibility("hidden")]] extern std::atomic<const cpu::InstructionSet*> shortcut_kernels;

template <class Void>
[[gnu::always_inline]] inline Operand plain_operand(const BasicView<Void>& x, bool transposed) {
  return {const_cast<void*>(static_cast<const void*>(x.data)), x.byte_offset,
          transposed ? x.col_stride : x.row_stride, transposed ? x.row_stride : x.col_stride, 0};
}

template <class T>
[[gnu::always_inline]] inline bool multiply_if_plain_and_tiny(const Problem& p,
                                                              bool batch_invariant) {
  const cpu::Tiny way = cpu::classify_tiny(p, batch_invariant);
  constexpr int stride_bits = 32;  // No product below can overflow.
  const auto strides = static_cast<std::uint64_t>(p.a.row_stride | p.a.col_stride | p.b.row_stride |
                                                  p.b.col_stride | p.c.row_stride);
  if (way == cpu::Tiny::no || p.m == 1 || p.n == 1 || strides >> stride_bits != 0 ||
      p.c.row_stride < p.n)
    return false;
  if (p.a.data == nullptr || p.b.data == nullptr || p.c.data == nullptr || p.alpha == 0)
    return false;

  const auto first = [](const Operand& x) {
    return reinterpret_cast<std::uintptr_t>(x.data) + x.byte_offset;
  };
  const auto last = [&](const Operand& x, std::int64_t rows, std::int64_t cols) {
    return first(x) + ((rows - 1) * x.row_stride + (cols - 1) * x.col_stride) * sizeof(T);
  };
  if ((first(p.a) | first(p.b) | first(p.c)) % sizeof(T) != 0) return false;
  const std::uintptr_t c_last = last(p.c, p.m, p.n);
  if (first(p.a) <= c_last && first(p.c) <= last(p.a, p.m, p.k)) return false;
  if (first(p.b) <= c_last && first(p.c) <= last(p.b, p.k, p.n)) return false;

  const cpu::InstructionSet* isa = shortcut_kernels.load(std::memory_order_relaxed);
  if (isa == nullptr) return false;
  cpu::run_tiny(way, p, isa->by_type[static_cast<int>(p.input)], sizeof(T));
  return true;
}

// For single host matrices of T whose shapes agree. False if it has done nothing.
template <class T>
[[gnu::always_inline]] inline bool take_shortcut(const ConstView& a, const ConstView& b,
                                                 const View& c, double alpha, double beta,
                                                 bool batch_invariant = false) {
  constexpr DType type = dtype_of<T>();
  if (c.col_stride == 1) {
    return multiply_if_plain_and_tiny<T>(
        {c.rows, c.cols, a.cols, 1, plain_operand(a, false), plain_operand(b, false),
         plain_operand(c, false), alpha, beta, type, type},
        batch_invariant);
  }
  return multiply_if_plain_and_tiny<T>(
      {c.cols, c.rows, a.cols, 1, plain_operand(b, true), plain_operand(a, true),
       plain_operand(c, true), alpha, beta, type, type},
      batch_invariant);
}

// For any call.
[[gnu::always_inline]] inline bool take_shortcut(const ConstView& a, const ConstView& b,
                                                 const View& c, const Options& options) {
  constexpr Device host = Device::cpu();
  if (a.batch != 1 || b.batch != 1 || c.batch != 1 || a.rows != c.rows || a.cols != b.rows ||
      b.cols != c.cols || a.dtype != c.dtype || b.dtype != c.dtype || a.device != host ||
      b.device != host || c.device != host)
    return false;
  if (options.tile || options.kernel != Kernel::automatic || options.device ||
      options.threads < 0 || (options.workspace.bytes != 0 && options.workspace.data == nullptr))
    return false;
  if (c.dtype == DType::f32)
    return take_shortcut<float>(a, b, c, options.alpha, options.beta, options.batch_invariant);
  return c.dtype == DType::f64 &&
         take_shortcut<double>(a, b, c, options.alpha, options.beta, options.batch_invariant);
}

}  // namespace tilemul::detail
