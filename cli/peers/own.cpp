#include "peers/own.hpp"

#include "tilemul/tilemul.hpp"

namespace tilemul::cli {

Routine own_routine(const Operands& sample, const Options& options) {
  return {explain(sample.a, sample.b, sample.c, options).kernel,
          [options = options](const Operands& x, Stream stream) mutable {
            options.stream = stream;
            matmul(x.a, x.b, x.c, options);
          }};
}

}  // namespace tilemul::cli
