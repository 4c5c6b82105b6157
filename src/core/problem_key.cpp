#include "core/problem_key.hpp"

#include <vector>

#include "core/join.hpp"
#include "core/text.hpp"

namespace tilemul {
namespace {

std::array<char, slot_count> slot_tags;  // Only their addresses matter.

}  // namespace

void* slot_base(Slot slot) { return &slot_tags.at(static_cast<int>(slot)); }

Slot slot_of(const void* base) {
  return static_cast<Slot>(static_cast<const char*>(base) - slot_tags.data());
}

ProblemKey key_of(const Problem& problem, const Options& options) {
  ProblemKey key{problem,      options.precision, options.batch_invariant,
                 options.tile, options.kernel,    output_overlaps_input(problem)};
  Problem& p = key.problem;
  const auto move_to_aligned_slot = [&](Operand& x, int index) {
    x.byte_offset = misalignment(x.data, x.byte_offset, p.has_handles, slot_alignment);
    x.data = &slot_tags[index];
  };
  const auto move_to_own_slot = [](Operand& x, int index) {
    x.byte_offset = 0;
    if (x.data != nullptr) x.data = &slot_tags[index];
  };
  int slot = static_cast<int>(Slot::a);
  for (Operand* x : {&p.a, &p.b, &p.c}) move_to_aligned_slot(*x, slot++);
  if (p.gated()) move_to_aligned_slot(p.gate, static_cast<int>(Slot::gate));
  move_to_own_slot(p.offsets, static_cast<int>(Slot::offsets));
  slot = static_cast<int>(Slot::first_term);
  for (EpilogueOperand& x : p.epilogue.operands) {
    if (x.belongs_to == Per::element) {
      move_to_aligned_slot(x, slot++);
    } else {
      move_to_own_slot(x, slot++);
    }
  }
  p.epilogue.alpha = 1;  // Each launch takes the call's own alpha and beta.
  p.epilogue.beta = p.epilogue.reads_c() ? 1 : 0;
  p.epilogue.alpha_imag = p.epilogue.has_imaginary_scalars() ? 1 : 0;
  p.epilogue.beta_imag = 0;
  return key;
}

std::string to_string(const ProblemKey& key) {
  const Problem& p = key.problem;
  std::string text = concat(to_string(p.swapped ? p.b_type() : p.a_type()), " ",
                            to_string(p.output), " ", p.batch, "x", p.m, "x", p.n, "x", p.k);
  const auto add = [&](const auto&... parts) { text += concat(" ", parts...); };
  const auto add_operand = [&](const char* name, const Operand& x) {
    add(name, "=", x.byte_offset, "+", x.batch_stride, ",", x.row_stride, ",", x.col_stride);
  };
  add_operand("a", p.a);
  add_operand("b", p.b);
  add_operand("c", p.c);
  if (p.gated()) add_operand(p.swapped ? "a_gate" : "b_gate", p.gate);
  add(to_string(key.precision), " ", to_string(key.kernel));
  if (const auto& tile = key.tile)
    add("tile=", tile->m, ",", tile->n, ",", tile->k, ",", tile->warps);
  if (p.epilogue.reads_c()) add("beta");
  if (key.batch_invariant) add("batch_invariant");
  if (p.a_type() != p.b_type()) add(to_string(p.a_type()), "*", to_string(p.b_type()));
  if (p.quantized()) {  // Tuning files spell a format of integers by its bits alone: 4 is int4.
    const std::string_view name = p.weight_format().code_format().name;
    add("bits=", name.starts_with("int") ? name.substr(3) : name, "/", p.weight_format().group);
  }
  if (p.grouped()) add("grouped");
  if (p.epilogue.is_fused()) add("(", describe_epilogue(p), ")");
  return text;
}

std::string describe_epilogue(const Problem& p) {
  std::vector<std::string> parts;
  for (int i = 0; i < term::count; ++i) {
    if (const EpilogueOperand& x = p.epilogue.operands[i]; x.exists())
      parts.push_back(concat("a ", epilogue_terms[i].noun, " per ", name_of(x.per(p.m, p.n))));
  }
  if (p.epilogue.activation != Activation::none)
    parts.emplace_back(to_string(p.epilogue.activation));
  return join(parts, ", ");
}

}  // namespace tilemul
