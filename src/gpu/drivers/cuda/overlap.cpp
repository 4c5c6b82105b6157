#include "gpu/drivers/cuda/overlap.hpp"

#include "core/text.hpp"
#include "gpu/drivers/cuda/api.hpp"
#include "runtime/environment.hpp"

namespace tilemul::gpu::cuda {
namespace {

// The last such launch that this thread had captured. A node's address may come again in a later
// graph, but a capture's id never does.
struct CapturedLaunch {
  std::uint64_t capture = 0;
  Handle node = nullptr;
};
thread_local CapturedLaunch last_own;

bool is_wanted() {
  const std::string choice = environment("TILEMUL_PDL");
  if (!choice.empty() && choice != "0" && choice != "1")
    refuse("TILEMUL_PDL is '", choice, "'; use 0 or 1, or unset it");
  return choice != "0";
}

// The node on which the next captured one will depend. Null unless there is just one.
Handle last_node(Handle stream) {
  int status = 0;
  const Handle* nodes = nullptr;
  std::size_t count = 0;
  const Status result = api().capture_info(stream, &status, nullptr, nullptr, &nodes, &count);
  return result == 0 && count == 1 ? nodes[0] : nullptr;
}

// Another library's kernel that was itself launched so will let the next one start early.
bool overlaps_its_previous(Handle node) {
  Handle previous = nullptr;
  GraphEdge edge{};
  std::size_t count = 1;
  return api().node_dependencies(node, &previous, &edge, &count) == 0 &&
         edge.type == GraphEdge::programmatic;
}

}  // namespace

Overlap::Overlap(Handle stream) : stream_(stream) {
  static const bool wanted = is_wanted();
  if (!wanted) return;
  capture_ = api().capture_of(stream);
  pays_ = capture_.status == 0;
  if (pays_ || api().node_dependencies == nullptr) return;
  Handle previous = last_node(stream);
  const bool is_own = last_own.capture == capture_.id && last_own.node == previous;
  pays_ = previous != nullptr && (is_own || overlaps_its_previous(previous));
}

void Overlap::remember() const {
  if (capture_.status != 0) last_own = {capture_.id, last_node(stream_)};
}

}  // namespace tilemul::gpu::cuda
