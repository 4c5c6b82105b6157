// Random elements that take the place of a caller's operand while its product is tuned.
#pragma once

#include <cstdint>
#include <optional>

#include "tilemul/buffer.hpp"

namespace tilemul {

// For a plain operand, every element of its memory is random. That memory serves any strides, and
// is filled again only for a larger operand or another type.
class RandomOperand {
 public:
  explicit RandomOperand(std::uint64_t seed) : seed_(seed) {}

  // Takes on the operand's type, device, shape, strides and alignment, `copies` times over.
  void imitate(const ConstView& operand, std::int64_t copies = 1);

  // The same for a grouped product's offsets, which then share `rows` evenly.
  void imitate_offsets(const ConstView& offsets, std::int64_t rows);

  // From one copy to the next.
  std::int64_t pitch_bytes() const { return pitch_bytes_; }

  // The operand, in memory that is laid out as the copies are.
  View in(const Buffer& buffer, std::int64_t copy = 0) const;

  View on_host() const { return in(host_); }
  View on_device(std::int64_t call) const { return in(device_, call % copies_); }

 private:
  void lay_out(const ConstView& operand, std::int64_t copies);
  void fill_with_noise();
  void upload_copies();

  std::uint64_t seed_;
  View view_;
  std::int64_t copies_ = 1;
  std::int64_t pitch_bytes_ = 0;
  Buffer host_;
  Buffer device_;
  std::optional<DType> noise_;  // The type whose random elements fill both buffers.
};

// Leaves the buffer with at least `bytes`, of no particular value.
void make_room(Buffer& buffer, Device device, std::int64_t bytes);

}  // namespace tilemul
