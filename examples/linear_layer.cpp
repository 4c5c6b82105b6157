// y = x * w' for a layer's weights w, on a GPU if there is one.
#include <cstdio>
#include <tilemul/tilemul.hpp>
#include <vector>

int main() try {
  const std::vector<float> x{1, 2, 3, 4, 5, 6};                    // 2 samples of 3 features.
  const std::vector<float> w{1, 0, 0, 0, 1, 0, 0, 0, 1, 1, 1, 1};  // 4 outputs of 3 features.
  std::vector<float> y(8);

  // The operands are on the host, so naming a GPU copies them there and the result back.
  const tilemul::Device device = tilemul::devices().back().device;
  tilemul::matmul(tilemul::row_major(x.data(), 2, 3),
                  tilemul::row_major(w.data(), 4, 3).transposed(),
                  tilemul::row_major(y.data(), 2, 4), {.device = device});

  for (std::size_t i = 0; i < y.size(); ++i) std::printf("%g%c", y[i], i % 4 == 3 ? '\n' : ' ');
} catch (const tilemul::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
