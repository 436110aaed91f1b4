// ggml's constructors that differ between its versions, as one spelling for the tests.
#pragma once

#include <ggml.h>

#include <type_traits>

#include "base/shape.h"

namespace einloom::testing {

/// With one slot for states.
template <class... Sources>
ggml_tensor* ssm_scan(ggml_context* context, Sources... sources) {
  if constexpr (std::is_invocable_v<decltype(ggml_ssm_scan), ggml_context*, Sources...>) {
    return ggml_ssm_scan(context, sources...);
  } else {
    return ggml_ssm_scan(context, sources..., 1);
  }
}

inline constexpr bool state_has_slots =
    std::is_invocable_v<decltype(ggml_gated_delta_net), ggml_context*, ggml_tensor*, ggml_tensor*,
                        ggml_tensor*, ggml_tensor*, ggml_tensor*, ggml_tensor*>;

/// The sizes of the state that `gated_delta_net` takes.
inline Shape delta_net_state(std::int64_t width, std::int64_t heads, std::int64_t sequences,
                             std::int64_t slots) {
  return state_has_slots ? Shape{width * width * heads, slots, sequences}
                         : Shape{width, width, heads, sequences};
}

template <class Source>
ggml_tensor* gated_delta_net(ggml_context* context, Source q, Source k, Source v, Source gate,
                             Source beta, Source state, [[maybe_unused]] std::int64_t slots) {
  if constexpr (state_has_slots) {
    return ggml_gated_delta_net(context, q, k, v, gate, beta, state);
  } else {
    return ggml_gated_delta_net(context, q, k, v, gate, beta, state, slots);
  }
}

}  // namespace einloom::testing
