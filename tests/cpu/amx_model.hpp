// Runs AMX's instructions on a processor without them: each traps, and the handler does what
// Intel's manual says. One that the manual would refuse ends the process.
#pragma once

#if defined(__x86_64__) && defined(__linux__)

#include <ucontext.h>

#include <array>
#include <atomic>
#include <bit>
#include <cmath>
#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <cstring>

namespace tilemul::cpu {

// In force while it lives.
class AmxModel {
 public:
  AmxModel() {
    struct sigaction action {};
    action.sa_sigaction = execute;
    action.sa_flags = SA_SIGINFO;
    sigaction(SIGILL, &action, &previous_);
  }
  ~AmxModel() { sigaction(SIGILL, &previous_, nullptr); }
  AmxModel(const AmxModel&) = delete;
  AmxModel& operator=(const AmxModel&) = delete;

  static std::int64_t multiplications() { return multiplications_; }

 private:
  enum Prefix { none, p66, pf3, pf2 };
  using Row = std::array<std::uint32_t, 16>;

  struct Unit {
    struct {
      std::array<std::uint8_t, 16> palette;
      std::array<std::uint16_t, 16> row_bytes;
      std::array<std::uint8_t, 16> rows;
    } shapes;
    std::array<std::array<Row, 16>, 8> tiles;
  };

  // All have a VEX prefix of three bytes, an opcode and a ModR/M byte.
  struct Instruction {
    int opcode;
    Prefix prefix;
    int reg;
    int rm;
    int vvvv;
    std::int64_t address = 0;  // Without the index,
    std::int64_t index = 0;    // which is a tile's stride.
    int length = 5;
  };

  static void require(bool holds) {
    if (!holds) std::abort();
  }

  static Instruction decode(const greg_t* registers) {
    constexpr std::array order{REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP,
                               REG_RSI, REG_RDI, REG_R8,  REG_R9,  REG_R10, REG_R11,
                               REG_R12, REG_R13, REG_R14, REG_R15};
    const auto* code = std::bit_cast<const std::uint8_t*>(registers[REG_RIP]);
    require(code[0] == 0xc4 && code[1] % 32 == 2);
    Instruction x{code[3], Prefix(code[2] % 4), code[4] / 8 % 8, code[4] % 8,
                  15 - code[2] / 8 % 16};
    const int mode = code[4] / 64;
    if (mode == 3) return x;
    int base = x.rm;
    if (base == 4) {
      const int sib = code[x.length++];
      const int index = sib / 8 % 8 + ((code[1] & 0x40) == 0 ? 8 : 0);
      if (index != 4) x.index = registers[order.at(index)] << sib / 64;
      base = sib % 8;
    }
    require(mode != 0 || base != 5);
    x.address = registers[order.at(base + ((code[1] & 0x20) == 0 ? 8 : 0))];
    std::int32_t displacement = 0;
    if (mode == 1) displacement = (code[x.length] ^ 0x80) - 0x80;  // Signed.
    if (mode == 2) std::memcpy(&displacement, code + x.length, sizeof displacement);
    x.address += displacement;
    x.length += mode * mode;
    return x;
  }

  static float flushed(float x) { return std::fpclassify(x) == FP_SUBNORMAL ? 0 * x : x; }

  static std::uint32_t dot_bf16(std::uint32_t sum, const Row& a, const std::array<Row, 16>& b,
                                int col, int steps) {
    std::array<float, 2> parts{};  // Of the even and the odd elements.
    for (int i = 0; i < 2 * steps; ++i) {
      const auto value = [&](std::uint32_t word) {
        return flushed(std::bit_cast<float>(word >> 16 * (i % 2) << 16));
      };
      parts[i % 2] = flushed(std::fma(value(a[i / 2]), value(b[i / 2][col]), parts[i % 2]));
    }
    return std::bit_cast<std::uint32_t>(
        flushed(flushed(std::bit_cast<float>(sum)) + flushed(parts[0] + parts[1])));
  }

  static void multiply(Unit& unit, const Instruction& x) {
    const auto& [palette, row_bytes, rows] = unit.shapes;
    const int steps = rows[x.vvvv];
    require(steps > 0 && rows[x.reg] > 0 && rows[x.reg] == rows[x.rm] &&
            row_bytes[x.reg] == row_bytes[x.vvvv] && row_bytes[x.rm] == 4 * steps);
    require(x.prefix == pf3 || (x.opcode == 0x5e && x.prefix == pf2));
    const auto& b = unit.tiles[x.vvvv];
    for (int i = 0; i < rows[x.reg]; ++i) {
      const Row& a = unit.tiles[x.rm][i];
      for (int j = 0; j < row_bytes[x.reg] / 4; ++j) {
        std::uint32_t& sum = unit.tiles[x.reg][i][j];
        if (x.opcode == 0x5c) sum = dot_bf16(sum, a, b, j, steps);
        for (int k = 0; x.opcode == 0x5e && k < 4 * steps; ++k) {
          const std::uint8_t of_b = b[k / 4][j] >> 8 * (k % 4);
          sum += static_cast<std::int8_t>(a[k / 4] >> 8 * (k % 4)) *
                 (x.prefix == pf2 ? static_cast<std::int8_t>(of_b) : of_b);
        }
      }
    }
    ++multiplications_;
  }

  static void move(Unit& unit, const Instruction& x) {
    const int bytes = unit.shapes.row_bytes[x.reg];
    require(bytes > 0 && bytes % 4 == 0);
    const bool stores = x.prefix == pf3;
    if (!stores) unit.tiles[x.reg] = {};
    for (int i = 0; i < unit.shapes.rows[x.reg]; ++i) {
      auto* memory = std::bit_cast<void*>(x.address + i * x.index);
      void* row = unit.tiles[x.reg][i].data();
      std::memcpy(stores ? memory : row, stores ? row : memory, bytes);
    }
  }

  static void execute(int /*signal*/, siginfo_t* /*info*/, void* context) {
    static thread_local Unit unit;
    greg_t* registers = static_cast<ucontext_t*>(context)->uc_mcontext.gregs;
    const Instruction x = decode(registers);
    if (x.opcode == 0x49 && x.prefix == none) {  // ldtilecfg, or without an address, tilerelease.
      unit = {};
      if (x.address != 0)
        std::memcpy(&unit.shapes, std::bit_cast<void*>(x.address + x.index), sizeof unit.shapes);
    } else if (x.opcode == 0x49) {
      require(x.prefix == pf2 && unit.shapes.rows[x.reg] > 0);
      unit.tiles[x.reg] = {};
    } else if (x.opcode == 0x4b) {
      move(unit, x);
    } else {
      require(x.opcode == 0x5c || x.opcode == 0x5e);
      multiply(unit, x);
    }
    registers[REG_RIP] += x.length;
  }

  static inline std::atomic<std::int64_t> multiplications_;
  struct sigaction previous_ {};
};

}  // namespace tilemul::cpu

#endif
