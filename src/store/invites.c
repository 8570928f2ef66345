/* One file for each invited name, holding the id of its good invite, or nothing once revoked. */
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "store/folder.h"
#include "store/invite_files.h"
#include "store/listing.h"
#include "store/names.h"

enum status folder_invite(const char *dir, const char *name, const char *id, struct error *err)
{
    char path[PATH_MAX];
    TRY(folder_check(dir, err));
    TRY(invite_file_path(path, dir, name, "", err));
    if (id[0] == '\0' || strlen(id) > LIMIT_INVITE_ID_BYTES) {
        return FAIL(err, STATUS_INVALID, "the invite for %s has no usable id", name);
    }
    folder_restore_subfolders(dir);
    return file_replace(path, id, strlen(id), 0600, FILE_DURABLE, err);
}

enum status folder_check_invite(const char *dir, const char *name, const char *id,
                                enum invite_standing *out, struct error *err)
{
    *out = INVITE_UNKNOWN;
    if (!name_is_valid(name)) {
        return STATUS_OK;
    }
    char path[PATH_MAX];
    char *good;
    size_t size;
    TRY(invite_file_path(path, dir, name, "", err));
    enum status status = file_read(path, LIMIT_INVITE_ID_BYTES, &good, &size, err);
    if (status != STATUS_OK) {
        return status == STATUS_NOT_FOUND ? STATUS_OK : status;
    }
    if (size == 0) {
        *out = INVITE_REVOKED;
    } else {
        *out = id == NULL || strcmp(id, good) == 0 ? INVITE_GOOD : INVITE_REPLACED;
    }
    free(good);
    return STATUS_OK;
}

struct invite_walk {
    const char *dir;
    void (*visit)(void *context, const char *name);
    void *context;
};

static enum status walk_invite(void *context, const char *entry, struct error *err)
{
    const struct invite_walk *walk = context;
    char name[NAME_SIZE];
    const char *suffix = invite_file_owner(entry, name);
    if (suffix == NULL || suffix[0] != '\0') {
        return STATUS_OK;
    }
    enum invite_standing standing;
    TRY(folder_check_invite(walk->dir, name, NULL, &standing, err));
    if (standing == INVITE_GOOD) {
        walk->visit(walk->context, name);
    }
    return STATUS_OK;
}

enum status folder_list_invites(const char *dir, void (*visit)(void *context, const char *name),
                                void *context, struct error *err)
{
    char path[PATH_MAX];
    struct invite_walk walk = {dir, visit, context};
    TRY(path_join(path, dir, RUN_INVITES, err));
    return listing_each(path, walk_invite, &walk, err);
}

struct name_list {
    char text[512];
    size_t left_out;
};

static void list_name(void *context, const char *name)
{
    struct name_list *list = context;
    if (strlen(list->text) + NAME_SIZE + 32 > sizeof list->text) {
        list->left_out++;
    } else {
        text_append(list->text, sizeof list->text, "%s%s", list->text[0] != '\0' ? ", " : "", name);
    }
}

enum status folder_revoke(const char *dir, const char *name, struct error *err)
{
    enum invite_standing standing;
    TRY(folder_check(dir, err));
    TRY(folder_check_invite(dir, name, NULL, &standing, err));
    if (standing != INVITE_UNKNOWN) {
        char path[PATH_MAX];
        TRY(invite_file_path(path, dir, name, "", err));
        return file_replace(path, "", 0, 0600, FILE_DURABLE, err);
    }
    struct name_list list = {0};
    TRY(folder_list_invites(dir, list_name, &list, err));
    if (list.left_out > 0) {
        text_append(list.text, sizeof list.text, " and %zu more", list.left_out);
    }
    return FAIL(err, STATUS_INVALID, "\"%.80s\" was never invited to %s; %s%s", name, dir,
                list.text[0] != '\0' ? "invites are held by " : "nobody holds an invite",
                list.text);
}
