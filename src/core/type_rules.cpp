// To add an element type:
// 1. Add it at the end of `DType` and of `tilemul_dtype`, name it in names.cpp, and convert it in
//    elements.cpp.
// 2. Give it a row in type_rules.hpp, a bound in verify/judge.cpp, and cases in api/check.cpp.
// 3. On the CPU, give it a way to widen, or a type like `IntegerWords` for its instruction.
// 4. On a GPU, give it a type in device/types.h and `widen`, and `narrow` if C may have it. The FMA
//    and matrix-vector kernels then take it.
// 5. For Python, map it in python/src/numpy.cpp, dlpack.cpp and _adapters.py.
#include "core/type_rules.hpp"

#include <vector>

#include "core/join.hpp"
#include "core/text.hpp"

namespace tilemul {

std::string TypeSet::names() const {
  std::vector<std::string_view> all;
  for (int i = 0; mask_ >> i != 0; ++i) {
    if (has(static_cast<DType>(i))) all.push_back(to_string(static_cast<DType>(i)));
  }
  const std::string_view last = all.back();
  all.pop_back();
  return concat(join(all, ", "), all.empty() ? "" : " or ", last);
}

void refuse_types(DType a, DType b, DType c, const char* c_name) {
  constexpr ErrorCode code = ErrorCode::unsupported_type;
  if (const TypeRule* rule = rule_for(a, b)) {
    fail(code, "matmul: ", c_name, " is ", to_string(c), " but the product is ", to_string(a),
         "; make ", c_name, " ", rule->outputs.names());
  }
  if (a != b) {
    fail(code, "matmul: a is ", to_string(a), " but b is ", to_string(b),
         "; convert them to one type");
  }
  std::vector<std::string> inputs;
  inputs.reserve(std::size(type_rules));
  for (const TypeRule& rule : type_rules) inputs.push_back(rule.inputs.names());
  fail(code, "matmul: a and b are ", to_string(a), "; use one of ", join(inputs, ", "));
}

}  // namespace tilemul
