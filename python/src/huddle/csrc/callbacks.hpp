// Gives a future's callback the same place in its group's order on every rank.
//
// On a rank where the future has ended, a callback runs as it is attached. Its collectives then come after
// those that were made before, and ahead of later ones. On a rank where the future is pending, the callback
// has to take that same place. So _callbacks.py attaches it to a placeholder in the queue instead.
#pragma once

#include "group.hpp"

namespace huddle {

using Future = c10::ivalue::Future;

// Record which group a collective's future belongs to, while its work lasts.
void remember_future(const Future& future, const std::shared_ptr<Group>& group);
void forget_future(const Future& future);

}  // namespace huddle
