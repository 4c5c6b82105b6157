// Loads and stores of a vector's first elements, for where the processor has no masks.
#pragma once

#include "cpu/kernels/simd.hpp"

namespace tilemul::cpu {

template <class Isa>
struct Unmasked {
  template <int lanes, class T>
  TILEMUL_INLINE static auto load(const T* from, int count) {
    typename VectorOf<T, lanes>::Type vector{};
    if (count == lanes) {
      __builtin_memcpy(&vector, from, sizeof vector);
    } else {
      vector = load_some<decltype(vector)>(from, count);
    }
    return vector;
  }

  template <class T, class Vector>
  TILEMUL_INLINE static void store(T* to, Vector vector, int count) {
    if (count * sizeof(T) == sizeof vector) {
      __builtin_memcpy(to, &vector, sizeof vector);
    } else {
      store_some(to, vector, count);
    }
  }

  // An edge of bytes is too long to load one by one.
  template <int lanes>
  TILEMUL_INLINE static auto load_bytes(const std::byte* from, int count) {
    typename VectorOf<std::int8_t, lanes>::Type vector;
    if (count != lanes) [[unlikely]] {
      decltype(vector) some{};
      __builtin_memcpy(&some, from, count);
      return some;
    }
    __builtin_memcpy(&vector, from, sizeof vector);
    return vector;
  }

 private:
  template <class Vector, class T>
  TILEMUL_INLINE static Vector load_some(const T* from, int count) {
    Vector vector{};
    TILEMUL_UNROLL for (unsigned i = 0; i < sizeof vector / sizeof(T) - 1; ++i) {
      if (static_cast<int>(i) < count) vector[i] = from[i];
    }
    return vector;
  }

  template <class T, class Vector>
  TILEMUL_INLINE static void store_some(T* to, Vector vector, int count) {
    TILEMUL_UNROLL for (unsigned i = 0; i < sizeof vector / sizeof(T) - 1; ++i) {
      if (static_cast<int>(i) < count) to[i] = vector[i];
    }
  }
};

}  // namespace tilemul::cpu
