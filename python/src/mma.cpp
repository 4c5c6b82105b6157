// tilemul._core.mma_*, which tilemul/mma.py gives their public form.
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include "api/broadcast.hpp"
#include "array.hpp"
#include "bindings.hpp"
#include "gil.hpp"
#include "mma/catalogue.hpp"
#include "mma/execute.hpp"
#include "mma/lower.hpp"
#include "mma/rewrite.hpp"
#include "tilemul/mma.hpp"

namespace tilemul::python {
namespace {

template <class Element>
using Flat = nb::ndarray<Element, nb::c_contig, nb::device::cpu>;

nb::list list_names(std::string_view arch) {
  nb::list names;
  for (const mma::Instruction* instruction : mma::instructions(arch))
    names.append(instruction->name);
  return names;
}

nb::dict describe(std::string_view name, std::string_view arch) {
  const mma::Instruction& instruction = mma::instruction_named(name, arch);
  const mma::Layout& b = instruction.b.layout;
  nb::dict facts;
  facts["shape"] = nb::make_tuple(instruction.m(), instruction.n(), instruction.k());
  facts["products"] = instruction.products();
  facts["types"] = nb::make_tuple(instruction.a.format.name, instruction.b.format.name,
                                  instruction.c.format.name);
  facts["sparse"] = instruction.index.has_value();
  facts["model"] = to_string(instruction.arithmetic.evidence);
  facts["registers"] =
      nb::make_tuple(nb::make_tuple(instruction.lanes(), instruction.a_registers()),
                     nb::make_tuple(b.lanes(), b.registers()),
                     nb::make_tuple(instruction.lanes(), instruction.c.layout.registers()));
  return facts;
}

nb::list places(const mma::Layout& layout, int first_register = 0) {
  nb::list rows;
  for (int row = 0; row < layout.rows(); ++row) {
    nb::list cells;
    for (int col = 0; col < layout.cols(); ++col) {
      const mma::Place place = layout.place(row, col);
      cells.append(nb::make_tuple(place.lane, first_register + place.reg, place.bit));
    }
    rows.append(cells);
  }
  return rows;
}

nb::dict layout(std::string_view name, std::string_view arch) {
  const mma::Instruction& instruction = mma::instruction_named(name, arch);
  nb::dict operands;
  operands["a"] = places(instruction.a.layout);
  operands["b"] = places(instruction.b.layout);
  operands["c"] = operands["d"] = places(instruction.c.layout);
  if (instruction.index)
    operands["index"] = places(*instruction.index, instruction.a.layout.registers());
  return operands;
}

void execute(std::string_view name, std::string_view arch, const Flat<const std::uint32_t>& a,
             const Flat<const std::uint32_t>& b, const Flat<std::uint32_t>& sums) {
  const WithoutGil unlocked;
  const std::span d(sums.data(), sums.size());
  mma::execute(mma::instruction_named(name, arch), {a.data(), a.size()}, {b.data(), b.size()}, d,
               d);
}

nb::object replay(nb::handle left, nb::handle right, std::string_view arch,
                  std::string_view out_dtype) {
  const Array a = library_of(left).input(left, "a");
  const Array b = library_of(right).input(right, "b");
  const ResultShape shape(a.shape, b.shape);
  const Array& like = a.library == &numpy_library() ? b : a;
  Array c = like.library->empty(like, shape.shape(),
                                out_dtype.empty() ? a.dtype : parse_dtype(out_dtype));
  const Calls calls(a, b, c);
  {
    const WithoutGil unlocked;
    for (std::int64_t index = 0; index < calls.count(); ++index) {
      calls.with(index, [&](const auto&... views) { mma::replay(arch, views...); });
    }
  }
  return c.library->finish(c, nb::none());
}

nb::bytes rewrite(const nb::bytes& shader, std::string_view helper) {
  const std::string text = mma::rewrite_msl({shader.c_str(), shader.size()}, helper).text;
  return nb::bytes(text.data(), text.size());
}

}  // namespace

void bind_mma(nb::module_& module) {
  module.def("mma_names", list_names);
  module.def("mma_describe", describe);
  module.def("mma_layout", layout);
  module.def("mma_execute", execute);
  module.def("mma_replay", replay);
  module.def("mma_lower", mma::lower);
  module.def("mma_rewrite", rewrite);
  module.attr("mma_default_helper") = mma::default_helper;
}

}  // namespace tilemul::python
