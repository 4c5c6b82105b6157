// A library in the race: tilemul itself, or one that is loaded only to be measured.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "cases/case.hpp"
#include "report/results.hpp"
#include "tilemul/options.hpp"

namespace tilemul::cli {

// Computes one case, wherever its operands lie. On a GPU it only enqueues the work.
using Job = std::function<void(const Call&, Stream)>;

// One of a library's ways to compute a case.
struct Routine {
  std::string name;
  Job call;
  // If set, what it multiplies in place of the call's B, and so what its result is judged by.
  std::shared_ptr<const Packed> weights{};
};

// The public `matmul`, or a `MatmulPlan`, named after the kernel that it chooses for such a call.
Routine own_routine(const Call& call, bool planned);

class Peer {
 public:
  explicit Peer(PeerInfo info) : info_(std::move(info)) {}
  Peer(const Peer&) = delete;
  Peer& operator=(const Peer&) = delete;
  virtual ~Peer() = default;

  const PeerInfo& info() const { return info_; }
  void rename(std::string name) { info_.name = std::move(name); }

  // Every routine that does the job that tilemul does: sums in f32 (f64 for f64, i32 for i8),
  // rounded once. The fastest will count. Operands are aligned to `operand_alignment`. Throws if
  // there is none.
  virtual std::vector<Routine> routines(const Case& product, Precision precision) = 0;

  // Whether `routines` may be asked for a case that is not plain.
  virtual bool goes_beyond_blas() const { return false; }

  // Whether it is asked for the case itself, and brings `Routine::weights` of its own. Other peers
  // get `Case::for_peers`, which never has bits or groups.
  virtual bool quantizes_weights() const { return false; }

  // Gives a CPU's peer fewer threads than it was found with, or as many again. Throws if it cannot.
  virtual void set_threads(int /*threads*/) {}

 private:
  PeerInfo info_;
};

using Peers = std::vector<std::shared_ptr<Peer>>;

struct PeerSearch {
  Peers found;
  std::vector<std::string> missing;  // "Name: why".
};

// Every peer that is installed for the device, or just those in `against`: names, "none", or files
// of CBLAS libraries. Throws if one of those does not load. CPU peers will use `threads` threads.
// The program may start again from `main`, so call this before reading input or printing.
PeerSearch find_peers(Device device, int threads, const std::vector<std::string>& against = {});

}  // namespace tilemul::cli
