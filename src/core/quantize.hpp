// Makes the columns of quantised blocks from what `pack` is given: floats, or codes and fields.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "core/grid.hpp"
#include "core/quantized_column.hpp"
#include "tilemul/view.hpp"

namespace tilemul {

// The `PackOptions` that hold each field.
inline constexpr std::array field_names{"scales", "zeros", "offsets", "super_scales",
                                        "super_offsets"};
using FieldViews = std::array<std::optional<ConstView>, field::count>;

// Widens a range by the values of a block's column. Refuses a value that is not finite.
ValueRange widen_by_column(ValueRange range, const ConstView& values, Corner corner);

// Rounds each group to a grid that is fitted to it, or to the one that spans `whole_column`.
Column quantize_column(const ConstView& values, Corner corner, Quantization quantization,
                       const std::optional<ValueRange>& whole_column);

// Keeps the weights that codes and fields stand for exactly, or refuses. A field's single row
// serves all groups.
Column adopt_column(const ConstView& codes, bool unsigned_bytes, const FieldViews& fields,
                    Corner corner, const OperandFormat& format);

}  // namespace tilemul
