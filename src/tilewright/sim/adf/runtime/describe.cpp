// A design as the JSON form of the Python netlist.
#include "design.h"
#include "fault.h"

namespace twsim {
namespace {

class Object {
  public:
    Object& raw(const char* key, const std::string& json) {
        text_ += format("%s\"%s\":", text_.empty() ? "" : ",", key) + json;
        return *this;
    }
    Object& number(const char* key, double value) { return raw(key, format("%.17g", value)); }
    Object& flag(const char* key, bool value) { return raw(key, value ? "true" : "false"); }
    Object& text(const char* key, const std::string& value) { return raw(key, quoted(value)); }
    operator std::string() const { return '{' + text_ + '}'; }

  private:
    std::string text_;
};

template <class Items, class Describe>
std::string list(const Items& items, Describe describe) {
    std::string text;
    for (const auto& item : items) text += (text.empty() ? "" : ",") + describe(item);
    return '[' + text + ']';
}

template <class T>
std::string numbers(const std::vector<T>& values) {
    return list(values, [](T value) { return format("%lld", static_cast<long long>(value)); });
}

std::string tile_json(const adf::spot& spot) {
    return Object().number("column", spot.column).number("row", spot.row);
}

std::string location_json(const adf::spot& spot) {
    Object json;
    json.raw("tile", tile_json(spot));
    if (spot.kind == adf::spot::in_bank) json.number("bank", spot.value);
    if (spot.kind == adf::spot::at_address) json.number("offset", spot.value);
    return json;
}

std::string loop_json(const adf::traversing_parameters& loop) {
    return Object()
        .number("dimension", loop.dimension)
        .number("stride", int32_t(loop.stride))
        .number("wrap", loop.wrap);
}

std::string tiling_json(const adf::tiling_parameters& tiling) {
    return Object()
        .raw("buffer_dimension", numbers(tiling.buffer_dimension))
        .raw("tiling_dimension", numbers(tiling.tiling_dimension))
        .raw("offset", numbers(tiling.offset))
        .raw("tile_traversal", list(tiling.tile_traversal, loop_json))
        .number("repetition", tiling.repetition)
        .raw("boundary_dimension", numbers(tiling.boundary_dimension));
}

std::string port_json(const Pin* pin) {
    static const char* const kinds[] = {"buffer", "stream", "cascade", "parameter"};
    return Object()
        .text("kind", kinds[int(pin->type.kind)])
        .text("dtype", pin->type.element.name)
        .number("elements", pin->type.elements)
        .number("buffers", pin->buffers)
        .flag("asynchronous", pin->type.asynchronous)
        .raw("locations", list(spots_of(pin->place), location_json))
        .raw("tilings", list(pin->access.tilings, tiling_json))
        .number("margin", pin->type.margin)
        .flag("circular", pin->type.circular)
        .number("uses", pin->uses)
        .flag("packets", pin->type.packets);
}

std::string array_json(const ArrayParameter& array) {
    return Object()
        .number("size_bytes", array.bytes)
        .raw("locations", list(spots_of(array.place), location_json));
}

std::string kernel_json(const Node* node) {
    Object json;
    json.text("name", node->name).text("source", node->source).text("function", node->code);
    json.raw("inputs", list(node->inputs(), port_json)).raw("outputs", list(node->outputs(), port_json));
    json.raw("inouts", list(node->inouts(), port_json));
    json.number("repetitions", node->repetitions).number("ratio", node->ratio);
    // Zero stands for a size that the graph leaves to the project's configuration.
    json.number("stack_bytes", node->stack_bytes).number("heap_bytes", node->heap_bytes);
    json.number("object_bytes", node->object_bytes).raw("arrays", list(node->arrays, array_json));
    if (auto spots = spots_of(node->place); !spots.empty()) json.raw("tile", tile_json(spots[0]));
    if (auto spots = spots_of(node->stack); !spots.empty()) json.raw("stack", location_json(spots[0]));
    return json;
}

std::string access_json(const Pin* pin) {
    Object json;
    json.raw("tilings", list(pin->access.tilings, tiling_json));
    if (auto spots = spots_of(pin->channel); !spots.empty()) {
        json.raw("channel", Object().raw("tile", tile_json(spots[0])).number("index", spots[0].value));
    }
    return json;
}

std::string shared_buffer_json(const Node* node) {
    return Object()
        .text("name", node->name)
        .text("dtype", node->element.name)
        .raw("shape", numbers(node->shape))
        .raw("inputs", list(node->inputs(), access_json))
        .raw("outputs", list(node->outputs(), access_json))
        .number("buffers", node->buffers)
        .number("repetitions", node->repetitions)
        .raw("locations", list(spots_of(node->place), location_json));
}

std::string external_buffer_json(const Node* node) {
    return Object()
        .text("name", node->name)
        .text("dtype", node->element.name)
        .raw("shape", numbers(node->shape))
        .raw("inputs", list(node->inputs(), access_json))
        .raw("outputs", list(node->outputs(), access_json));
}

std::string gmio_json(const Node* node) {
    Object json;
    json.text("name", node->name).flag("is_input", node->inputs().empty());
    json.number("burst_bytes", node->burst_bytes).number("mb_per_s", node->mb_per_s);
    if (auto spots = spots_of(node->place); !spots.empty()) {
        json.number("column", spots[0].column);
        if (spots[0].kind == adf::spot::on_shim_channel) json.number("channel", spots[0].value);
    }
    return json;
}

std::string plio_json(const Node* node) {
    Object json;
    json.text("name", node->name).flag("is_input", node->inputs().empty());
    json.text("file", node->file).number("bits", node->bits);
    if (node->mhz) json.number("mhz", node->mhz);
    if (auto spots = spots_of(node->place); !spots.empty()) json.number("column", spots[0].column);
    return json;
}

std::string merge_json(const Node* node) {
    return Object()
        .text("name", node->name)
        .number("ways", node->inputs().size())
        .flag("ordered", node->ordered);
}

std::string split_json(const Node* node) {
    return Object().text("name", node->name).number("ways", node->outputs().size());
}

std::string endpoint_json(const Pin& pin) {
    return Object().text("node", pin.node->name).number("port", pin.index);
}

std::string code_json(const Node* node) {
    return Object()
        .text("source", node->source)
        .text("constructor", node->constructor)
        .raw("headers", list(node->headers, quoted));
}

std::vector<std::string> own_tiles_json(const std::vector<Node*>& kernels) {
    static const char* const sides[] = {"inputs", "outputs", "inouts"};
    std::vector<std::string> found;
    for (size_t index = 0; index < kernels.size(); ++index) {
        const Node& kernel = *kernels[index];
        bool any = follows_kernel(kernel.stack, kernel);
        Object json;
        json.number("kernel", index).flag("stack", any);
        for (int side = 0; side < 3; ++side) {
            std::vector<unsigned> tied;
            for (const Pin* pin : kernel.pins[side]) {
                if (follows_kernel(pin->place, kernel)) tied.push_back(pin->index);
            }
            json.raw(sides[side], numbers(tied));
            any |= !tied.empty();
        }
        if (any) found.push_back(json);
    }
    return found;
}

std::string list(const std::vector<std::string>& items) {
    return list(items, [](const std::string& item) { return item; });
}

}  // namespace

std::string Design::to_json() {
    resolve();
    std::vector<std::string> links;
    for (const Pin& pin : pins) {
        for (const Wire& wire : pin.sinks) {
            Object link;
            link.raw("source", endpoint_json(pin)).raw("sink", endpoint_json(*wire.to));
            links.push_back(link.number("fifo_depth", wire.fifo_depth));
        }
    }
    Object netlist;
    netlist.raw("kernels", list(with_role(Role::kernel), kernel_json))
        .raw("shared_buffers", list(with_role(Role::shared_buffer), shared_buffer_json))
        .raw("plios", list(with_role(Role::plio), plio_json))
        .raw("merges", list(with_role(Role::merge), merge_json))
        .raw("splits", list(with_role(Role::split), split_json))
        .raw("gmios", list(with_role(Role::gmio), gmio_json))
        .raw("external_buffers", list(with_role(Role::external_buffer), external_buffer_json))
        .raw("links", list(links));
    return Object()
        .raw("netlist", netlist)
        .raw("code", list(with_role(Role::kernel), code_json))
        .raw("own_tiles", list(own_tiles_json(with_role(Role::kernel))));
}

}  // namespace twsim
