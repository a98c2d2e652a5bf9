#include "tests/sim/model.h"

#include <stdlib.h>

#include "tests/sim/report.h"

struct object *model_add(struct model *model, mode_t type, struct fs_ref ref)
{
    struct object *object = xalloc(sizeof(*object));

    object->id = model->object_count++;
    object->type = type;
    object->ref = ref;
    if (S_ISDIR(type))
        object->entries = xalloc(model->names * sizeof(*object->entries));
    model->objects =
        xgrow(model->objects, object->id, &model->object_capacity, sizeof(struct object *));
    return model->objects[object->id] = object;
}

void model_init(struct model *model, unsigned names, struct fs_ref root)
{
    *model = (struct model){.object_count = 1, .names = names};
    list_init(&model->lives);

    struct object *object = model_add(model, S_IFDIR, root);
    model->objects[0] = NULL;
    object->born = true;
    object->links = 2;
    object->parent = object->id;
}

void model_destroy(struct model *model)
{
    for (size_t id = 1; id < model->object_count; id++) {
        struct object *object = model->objects[id];
        content_destroy(&object->content);
        free(object->renamed.bytes.data);
        free(object->entries);
        free(object);
    }
    free(model->objects);
    list_for_each (life, &model->lives, struct life, link) {
        free(life->changes);
        free(life);
    }
}

/* ---- Lives */

struct life *model_begin_life(struct model *model, unsigned node)
{
    struct life *life = xalloc(sizeof(*life));

    *life = (struct life){.node = node, .running = true, .first_lost = NEVER};
    list_append(&model->lives, &life->link);
    return life;
}

void model_promise(struct life *life, uint64_t sequence)
{
    life->promised = MAX(life->promised, sequence);
    REQUIRE(life->promised < life->first_lost,
            "durability: node %u lost commit %" PRIu64 ", but what is in %" PRIu64
            " had been synced or seen by another",
            life->node + 1, life->first_lost, life->promised);
}

void model_slot_freed(struct life *life, uint64_t next_sequence)
{
    life->first_lost = next_sequence;
    model_promise(life, 0);
}

void model_unmounted(struct life *life)
{
    life->clean = true;
    if (life->change_count)
        model_promise(life, life->changes[life->change_count - 1].sequence);
}

static void bury(struct life *life)
{
    trace("model: taking back node %u's changes from commit %" PRIu64 " on", life->node + 1,
          life->first_lost);
    life->buried = true;
    for (; life->change_count; life->change_count--) {
        const struct field_change *change = &life->changes[life->change_count - 1];
        if (change->sequence < life->first_lost)
            break;
        *change->field = change->before;
        change->object->sequence = 0;
    }
}

/* ---- Objects */

static bool has_crashed(const struct life *life)
{
    return life->first_lost != NEVER && !life->clean;
}

bool model_doubts(const struct life *life, const struct object *file)
{
    return file->content.doubtful || (file->changer && file->changer != life &&
                                      has_crashed(file->changer) && file->content.edit_count);
}

void model_observe(const struct moment *moment, struct object *object)
{
    struct life *changer = object->changer;
    struct content *content = &object->content;

    if (!changer || changer == moment->life)
        return;
    if (object->sequence >= changer->first_lost)
        bury(changer);
    model_promise(changer, object->sequence);

    content->doubtful = model_doubts(moment->life, object);
    if (!content->doubtful)
        content_secure(content, &content->current);
    else if (object->renamed_sequence && object->renamed_sequence < changer->first_lost)
        content_secure(content, &object->renamed);
    object->changer = NULL;
    object->sequence = object->renamed_sequence = 0;
}

void model_change_content(const struct moment *moment, struct object *file)
{
    assert(!file->changer || file->changer == moment->life);
    file->changer = moment->life;
    for (const struct copy *copy = file->copies; copy < file->copies + SIM_MAX_NODES; copy++)
        REQUIRE(copy->until <= moment->now || copy->life == moment->life || !copy->life->running,
                "coherence: inode %" PRIu64 " changes, and node %u may still answer from a copy",
                file->ref.ino, copy->life->node + 1);
}

void model_set(const struct moment *moment, struct object *object, uint64_t *field, uint64_t value)
{
    struct life *life = moment->life;

    model_change_content(moment, object);
    life->changes =
        xgrow(life->changes, life->change_count, &life->change_capacity, sizeof(*life->changes));
    life->changes[life->change_count++] =
        (struct field_change){moment->sequence, object, field, *field};
    object->sequence = moment->sequence;
    *field = value;
}
