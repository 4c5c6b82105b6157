// NVIDIA's fragments are made of 8 x 8 tiles, of which lane L holds elements 2L and 2L + 1 in
// row-major order (in B, column-major). So lanes that write their pairs side by side lay a tile out
// for `simdgroup_load`, whatever Apple's own layout is.
//
// Metal specifies products of one type only. An f16 sum therefore keeps everything in halves, and
// for an f32 sum the lanes widen A and B. That also does without `bfloat`, which needs macOS 14.
#include "mma/lower.hpp"

#include "core/join.hpp"
#include "core/text.hpp"
#include "mma/catalogue.hpp"

namespace tilemul::mma {
namespace {

constexpr int side = 8;

class Lowering {
 public:
  Lowering(const Instruction& instruction, const LoweringInputs& inputs)
      : instruction_(instruction),
        inputs_(inputs),
        type_(instruction.c.format == f16 ? "half" : "float"),
        tile_words_(side * side * instruction.c.format.bits / 32),
        words_(local("words")),
        lane_(local("lane")),
        elements_(local("elements")) {
    line("threadgroup uint* ", words_, " = ", inputs.scratch, ";");
    line("threadgroup ", type_, "* ", elements_, " = (threadgroup ", type_, "*)", words_, ";");
    line("const uint ", lane_, " = uint(", inputs.lane, ");");
    stage("a", instruction.a.format, instruction.a.layout, inputs.a);
    stage("b", instruction.b.format, instruction.b.layout.transposed(), inputs.b);
    stage("c", instruction.c.format, instruction.c.layout, inputs.c);
    load_staged();
    multiply();
    return_sums();
  }

  std::vector<std::string> lines;

 private:
  template <class... Parts>
  void line(const Parts&... parts) {
    lines.push_back(concat(parts...));
  }

  std::string local(std::string_view name) const { return concat(inputs_.prefix, name); }

  std::string tile(std::string_view operand, int row, int col) const {
    return concat(inputs_.prefix, operand, "_", row / side, col / side);
  }

  // Word i of this lane's pair in a slot of the scratch memory.
  std::string word(std::size_t slot, int i) const {
    return concat(words_, "[", slot * tile_words_ + i, " + ", pair_words() == 2 ? "2 * " : "",
                  lane_, "]");
  }

  int pair_words() const { return tile_words_ / instruction_.lanes(); }
  void barrier() { line("metal::simdgroup_barrier(metal::mem_flags::mem_threadgroup);"); }

  // Word i of the pair that starts in register `reg`, in the type of the product.
  std::string staged_word(const Format& format, const std::vector<std::string>& registers, int reg,
                          int i) const {
    if (format == instruction_.c.format) return concat("uint(", registers[reg + i], ")");
    const std::string pair = concat("uint(", registers[reg], ")");
    if (format == bf16) return pair + (i == 0 ? " << 16" : " & 0xffff0000u");
    return concat("as_type<uint>(float(as_type<half2>(", pair, ").", i == 0 ? "x" : "y", "))");
  }

  void stage(std::string_view operand, const Format& format, const Layout& layout,
             const std::vector<std::string>& registers) {
    for (int col = 0; col < layout.cols(); col += side) {
      for (int row = 0; row < layout.rows(); row += side) {
        if (std::ssize(staged_) * tile_words_ == scratch_words) {
          load_staged();
          barrier();
        }
        for (int i = 0; i < pair_words(); ++i) {
          line(word(staged_.size(), i), " = ",
               staged_word(format, registers, layout.place(row, col).reg, i), ";");
        }
        staged_.push_back({tile(operand, row, col), operand == "b"});
      }
    }
  }

  void load_staged() {
    barrier();
    for (std::size_t slot = 0; slot < staged_.size(); ++slot) {
      const auto& [name, transposed] = staged_[slot];
      line("metal::simdgroup_", type_, "8x8 ", name, ";");
      line("metal::simdgroup_load(", name, ", ", elements_, " + ", slot * side * side, ", 8",
           transposed ? ", ulong2(0), true" : "", ");");
    }
    staged_.clear();
  }

  void multiply() {
    for (int k = 0; k < instruction_.k(); k += side) {
      for (int row = 0; row < instruction_.m(); row += side) {
        const std::string sum = tile("c", row, 0);
        line("metal::simdgroup_multiply_accumulate(", sum, ", ", tile("a", row, k), ", ",
             tile("b", 0, k), ", ", sum, ");");
      }
    }
  }

  void return_sums() {
    barrier();
    for (int row = 0; row < instruction_.m(); row += side) {
      line("metal::simdgroup_store(", tile("c", row, 0), ", ", elements_, " + ", row * side,
           ", 8);");
    }
    barrier();
    for (int row = 0; row < instruction_.m(); row += side) {
      for (int i = 0; i < pair_words(); ++i) {
        line("const uint ", local("d"), instruction_.c.layout.place(row, 0).reg + i, " = ",
             word(row / side, i), ";");
      }
    }
    barrier();  // The caller may write the scratch memory next.
  }

  struct Staged {
    std::string name;
    bool transposed;
  };

  const Instruction& instruction_;
  const LoweringInputs& inputs_;
  std::string_view type_;
  int tile_words_;
  std::string words_;
  std::string lane_;
  std::string elements_;
  std::vector<Staged> staged_;  // The tiles in the scratch memory that are still to be loaded.
};

std::vector<std::string> register_names(char operand, const Layout& layout) {
  std::vector<std::string> names(layout.registers());
  for (std::size_t i = 0; i < names.size(); ++i) names[i] = concat(operand, i);
  return names;
}

}  // namespace

std::vector<const Instruction*> lowerable_instructions() {
  std::vector<const Instruction*> all = instructions("sm_80");
  std::erase_if(all, [](const Instruction* one) { return one->a.format.bits != 16 || one->index; });
  return all;
}

const Instruction& lowerable_instruction(std::string_view name) {
  std::vector<std::string_view> names;
  for (const Instruction* instruction : lowerable_instructions()) {
    if (instruction->name == name) return *instruction;
    names.push_back(instruction->name);
  }
  refuse("cannot lower '", name, "' to Metal; use one of ", join(names, ", "));
}

std::vector<std::string> lowered_statements(const Instruction& instruction,
                                            const LoweringInputs& inputs) {
  return Lowering(instruction, inputs).lines;
}

std::string lowered_name(const Instruction& instruction) {
  return concat("mma_m16n8k", instruction.k(), "_", instruction.c.format.name, "_",
                instruction.a.format.name);
}

std::string lower(std::string_view name) {
  const Instruction& instruction = lowerable_instruction(name);
  const LoweringInputs inputs{"lane",
                              "scratch",
                              register_names('a', instruction.a.layout),
                              register_names('b', instruction.b.layout),
                              register_names('c', instruction.c.layout),
                              "tm_"};
  const std::vector<std::string> outputs = register_names('d', instruction.c.layout);
  std::string text =
      concat("#include <metal_stdlib>\n\n// ", name, ", on the bits of NVIDIA's registers.\n",
             "// All 32 lanes of a SIMD-group call it together. `scratch` is ", scratch_words,
             " words of their own.\nstatic inline void ", lowered_name(instruction),
             "(\n    uint lane, threadgroup uint* scratch");
  for (const auto* registers : {&inputs.a, &inputs.b, &inputs.c, &outputs}) {
    for (const std::string& reg : *registers) {
      text += concat(reg == registers->front() ? ",\n    " : ", ",
                     registers == &outputs ? "thread uint& " : "uint ", reg);
    }
  }
  text += ")\n{\n";
  for (const std::string& line : lowered_statements(instruction, inputs)) {
    text += concat("    ", line, "\n");
  }
  for (const std::string& reg : outputs)
    text += concat("    ", reg, " = ", inputs.prefix, reg, ";\n");
  return text + "}\n";
}

}  // namespace tilemul::mma
