// Moves the elements of views between the host and any device. Each call waits.
#pragma once

#include "tilemul/buffer.hpp"
#include "tilemul/view.hpp"

namespace tilemul {

// `copy` is `dense_like(host)`, on any device.
void copy_in(const ConstView& host, const View& copy, Stream stream);
void copy_out(const ConstView& copy, const View& host, Stream stream);

// A view of any device as the host can read it: itself, or a copy of the bytes that it spans.
class OnHost {
 public:
  OnHost(const ConstView& view, Stream stream);
  const ConstView& view() const { return view_; }

 private:
  Buffer bytes_;
  ConstView view_;
};

}  // namespace tilemul
