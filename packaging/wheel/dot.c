// Graphviz's `dot` with only its layout and its text formats, which `einloom view` needs. The other
// plug-ins would bring Pango, Cairo and GTK into the wheel.
#include <gvc.h>

extern gvplugin_library_t gvplugin_core_LTX_library, gvplugin_dot_layout_LTX_library;

int main(int argc, char** argv) {
  const lt_symlist_t plug_ins[] = {
      {"gvplugin_core_LTX_library", &gvplugin_core_LTX_library},
      {"gvplugin_dot_layout_LTX_library", &gvplugin_dot_layout_LTX_library},
      {NULL, NULL}};
  GVC_t* context = gvContextPlugins(plug_ins, /*demand_loading=*/0);
  gvParseArgs(context, argc, argv);
  for (graph_t* graph; (graph = gvNextInputGraph(context)) != NULL;) {
    if (gvLayoutJobs(context, graph) != 0 || gvRenderJobs(context, graph) != 0) return 1;
    gvFreeLayout(context, graph);
    agclose(graph);
  }
  gvFinalize(context);
  return agerrors() >= AGERR;
}
