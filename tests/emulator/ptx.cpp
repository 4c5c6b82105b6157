// Interprets the inline PTX of the CUDA dialect.
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>
#include <unordered_map>

#include "core/elements.hpp"
#include "core/text.hpp"
#include "emulator/block.hpp"
#include "emulator/instructions.hpp"
#include "tilemul/dtype.hpp"

namespace tilemul::emulator {
namespace {

// One of the comma-separated parts after the opcode: a number, or the operands that it names.
struct Argument {
  std::uint64_t literal = 0;
  std::vector<int> operands;
};

struct Statement;

// A statement and one lane's operands.
struct Call {
  const Statement* statement;
  const AsmOperand* operands;

  template <class T>
  T get(int argument) const;
  template <class T>
  void set(int argument, T value, int element = 0) const;
};

struct Statement {
  std::string opcode;
  std::vector<Argument> arguments;
  bool skips_on_zero = false;  // The last argument is a predicate, made by comparing an operand.
  void (*run)(const Call& call) = nullptr;
};

template <class T>
T Call::get(int argument) const {
  const Argument& source = statement->arguments[argument];
  std::uint64_t bits = source.literal;
  if (!source.operands.empty()) {
    std::memcpy(&bits, operands[source.operands[0]].address, operands[source.operands[0]].bytes);
  }
  T value;
  std::memcpy(&value, &bits, sizeof(T));
  return value;
}

template <class T>
void Call::set(int argument, T value, int element) const {
  const AsmOperand& target = operands[statement->arguments[argument].operands[element]];
  std::memcpy(const_cast<void*>(target.address), &value, target.bytes);
}

unsigned char* shared_at(std::uint32_t offset) {
  return Block::running().dynamic_shared() + offset;
}

void matrix_multiply(const Call& call) {
  const std::vector<Argument>& arguments = call.statement->arguments;  // d, a, b, c
  std::array<std::array<std::byte, 64>, 4> registers;  // NOLINT(*-member-init): set before use
  for (int i = 1; i < 4; ++i) {
    std::byte* to = registers[i].data();
    for (const int index : arguments[i].operands) {
      std::memcpy(to, call.operands[index].address, call.operands[index].bytes);
      to += call.operands[index].bytes;
    }
  }
  multiply(call.statement->opcode.c_str(), &registers[1], &registers[2], &registers[3]);
  const std::byte* from = registers[3].data();
  for (const int index : arguments[0].operands) {
    std::memcpy(const_cast<void*>(call.operands[index].address), from, call.operands[index].bytes);
    from += call.operands[index].bytes;
  }
}

// Lanes 8i to 8i + 7 name the rows of matrix i. A lane gets two adjacent elements of each.
template <bool transposes>
void load_matrices(std::span<void* const> lanes) {
  Block& block = Block::running();
  const auto call_of = [&](int lane) -> const Call& { return *static_cast<Call*>(lanes[lane]); };
  const auto count = static_cast<int>(call_of(0).statement->arguments[0].operands.size());
  for (int i = 0; i < count; ++i) {
    std::array<std::array<std::uint16_t, 8>, 8> matrix{};
    for (int row = 0; row < 8; ++row) {
      const void* address = shared_at(call_of(8 * i + row).template get<std::uint32_t>(1));
      block.check(address, 16, 16, false, {block.accessor().warp, Accessor::several});
      std::memcpy(&matrix[row], address, 16);
    }
    for (int lane = 0; lane < 32; ++lane) {
      const auto element = [&](int col) -> std::uint32_t {
        return transposes ? matrix[col][lane / 4] : matrix[lane / 4][col];
      };
      call_of(lane).set(0, element(lane % 4 * 2) | element(lane % 4 * 2 + 1) << 16, i);
    }
  }
}

void join_to_load_matrices(const Call& call) {
  const std::string& opcode = call.statement->opcode;
  const bool transposes = opcode.find(".trans.") != std::string::npos;
  Block::running().join_warp(opcode.c_str(), const_cast<Call*>(&call),
                             transposes ? load_matrices<true> : load_matrices<false>);
}

// The bytes land as late as they may: when the thread waits for them.
void start_copy(const Call& call) {
  Block& block = Block::running();
  Block::Copy copy{shared_at(call.get<std::uint32_t>(0)),
                   {},
                   call.get<std::uint32_t>(2),
                   block.thread().copy_groups};
  const auto* from = call.get<const void*>(1);
  auto valid_bytes = call.get<std::uint32_t>(3);
  if (call.statement->skips_on_zero && valid_bytes != 0) valid_bytes = copy.bytes;
  if (valid_bytes > copy.bytes)
    block.fault(concat("a copy of ", copy.bytes, " bytes reads ", valid_bytes));
  if (valid_bytes != 0) {
    block.check(from, valid_bytes, copy.bytes, false, block.accessor());
    std::memcpy(copy.data.data(), from, valid_bytes);
  }
  block.check(copy.to, copy.bytes, copy.bytes, true, block.accessor());
  block.shared().start_copy(copy.to, copy.bytes);
  block.thread().copies.push_back(copy);
}

void wait_for_copies(const Call& call) {
  Block& block = Block::running();
  std::deque<Block::Copy>& copies = block.thread().copies;
  const int first_pending = block.thread().copy_groups - call.get<int>(0);
  for (; !copies.empty() && copies.front().group < first_pending; copies.pop_front()) {
    const Block::Copy& copy = copies.front();
    std::memcpy(copy.to, copy.data.data(), copy.bytes);
    block.shared().finish_copy(copy.to, copy.bytes, block.accessor());
  }
}

// To nearest, with ties away from zero.
void round_to_tf32(const Call& call) {
  const auto bits = call.get<std::uint32_t>(1);
  call.set(0, std::isnan(call.get<float>(1)) ? 0x7fffe000U : (bits + 0x1000) & ~0x1fffU);
}

// In f64 the product is exact, and so is the sum wherever the kernels use this.
template <class T>
void multiply_add_pairs(const Call& call) {
  const auto term = [&](int argument, int half) {
    return double{static_cast<float>(call.get<std::array<T, 2>>(argument).at(half))};
  };
  const auto result = [&](int half) {
    return T::from(term(1, half) * term(2, half) + term(3, half));
  };
  call.set(0, std::array{result(0), result(1)});
}

void multiply_add_quads(const Call& call) {
  const auto a = call.get<std::array<std::int8_t, 4>>(1);
  const auto b = call.get<std::array<std::int8_t, 4>>(2);
  call.set(0, std::inner_product(a.begin(), a.end(), b.begin(), call.get<std::uint32_t>(3)));
}

// The last argument is a table of eight bits, indexed by a bit of each operand.
void look_up_bits(const Call& call) {
  std::uint32_t result = 0;
  for (int row = 0; row < 8; ++row) {
    const auto agrees = [&](int argument, int weight) {
      return call.get<std::uint32_t>(argument) ^ ((row & weight) != 0 ? 0 : ~0U);
    };
    if ((call.get<int>(4) >> row & 1) != 0) result |= agrees(1, 4) & agrees(2, 2) & agrees(3, 1);
  }
  call.set(0, result);
}

void widen_e4m3_pair(const Call& call) {
  const auto bytes = call.get<std::array<std::byte, 2>>(1);
  const auto result = [&](int half) {
    return Float16::from(load_element(DType::e4m3, &bytes.at(half)));
  };
  call.set(0, std::array{result(0), result(1)});
}

// The first source goes to the upper half.
template <class T>
void narrow_pair(const Call& call) {
  call.set(0, std::array{T::from(call.get<float>(2)), T::from(call.get<float>(1))});
}

void unpack_halves(const Call& call) {
  const auto halves = call.get<std::array<std::uint16_t, 2>>(1);
  for (const int half : {0, 1}) call.set(0, halves.at(half), half);
}

struct Opcode {
  std::string_view prefix;
  void (*run)(const Call& call);
};

constexpr Opcode opcodes[] = {
    {"mma.sync.", matrix_multiply},
    {"ldmatrix.sync.aligned.m8n8.", join_to_load_matrices},
    {"cp.async.ca.shared.global", start_copy},
    {"cp.async.cg.shared.global", start_copy},
    {"cp.async.commit_group", [](const Call&) { ++Block::running().thread().copy_groups; }},
    {"cp.async.wait_group", wait_for_copies},
    {"cvt.f32.f16",
     [](const Call& call) { call.set(0, static_cast<float>(call.get<Float16>(1))); }},
    {"cvt.rn.f16.f32", [](const Call& call) { call.set(0, Float16::from(call.get<float>(1))); }},
    {"cvt.rn.bf16.f32", [](const Call& call) { call.set(0, BFloat16::from(call.get<float>(1))); }},
    {"cvt.rn.f16x2.f32", narrow_pair<Float16>},
    {"cvt.rn.bf16x2.f32", narrow_pair<BFloat16>},
    {"cvt.rna.tf32.f32", round_to_tf32},
    {"cvt.rn.f16x2.e4m3x2", widen_e4m3_pair},
    {"mov.b32", unpack_halves},
    {"fma.rn.f16x2", multiply_add_pairs<Float16>},
    {"fma.rn.bf16x2", multiply_add_pairs<BFloat16>},
    {"dp4a.s32.s32", multiply_add_quads},
    {"lop3.b32", look_up_bits},
    {"ex2.approx.ftz.f32", [](const Call& call) { call.set(0, std::exp2(call.get<float>(1))); }},
    {"rcp.approx.ftz.f32", [](const Call& call) { call.set(0, 1 / call.get<float>(1)); }},
    {"griddepcontrol.wait", [](const Call&) { Block::running().thread().may_touch_memory = true; }},
    {"griddepcontrol.launch_dependents", [](const Call&) {}},
    {"prefetch.global.L2", [](const Call&) {}},
};

Statement parse(const char* text, int operand_count) {
  constexpr std::string_view comparison = "{ .reg .pred skip; setp.eq.s32 skip, %3, 0; ";
  if (std::string_view(text).starts_with(comparison) &&
      std::string_view(text).ends_with(", skip; }")) {
    Statement statement = parse(text + comparison.size(), operand_count);
    statement.arguments.back().operands = {3};
    statement.skips_on_zero = true;
    return statement;
  }
  Statement statement;
  statement.opcode.assign(text, std::strcspn(text, " ;"));
  for (const Opcode& opcode : opcodes) {
    if (statement.opcode.starts_with(opcode.prefix)) statement.run = opcode.run;
  }
  if (statement.run == nullptr) Block::running().fault(concat("ptx.cpp does not know ", text));

  bool in_braces = false;
  statement.arguments.emplace_back();
  for (const char* at = text + statement.opcode.size(); *at != '\0'; ++at) {
    if (*at == '{' || *at == '}') in_braces = *at == '{';
    if (*at == ',' && !in_braces) statement.arguments.emplace_back();
    if (std::isdigit(*at) == 0 || std::isdigit(at[-1]) != 0) continue;
    const auto number = static_cast<int>(std::strtol(at, nullptr, 10));
    if (at[-1] != '%') {
      statement.arguments.back().literal = number;
      continue;
    }
    if (number >= operand_count) Block::running().fault(concat("an operand is missing in ", text));
    statement.arguments.back().operands.push_back(number);
  }
  return statement;
}

}  // namespace

void run_ptx(const char* text, const AsmOperand* operands, int count) {
  static std::unordered_map<const char*, Statement> statements;  // Modules stay loaded.
  if (*text == '\0') return;  // It only hides a value from the optimiser.
  auto found = statements.find(text);
  if (found == statements.end()) found = statements.emplace(text, parse(text, count)).first;
  found->second.run({&found->second, operands});
}

}  // namespace tilemul::emulator
