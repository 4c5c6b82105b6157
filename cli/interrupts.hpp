// Lets a long run stop early, and keep what it has.
#pragma once

namespace tilemul::cli {

// From now on the first Ctrl-C, or request to terminate, only makes `stop_requested` true.
void catch_interrupts();
bool stop_requested();

}  // namespace tilemul::cli
