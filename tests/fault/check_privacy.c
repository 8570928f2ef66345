/* Under central privacy nobody is drawn anew, every model is paid for, and the budget holds. */
#include <string.h>

#include "federation.h"
#include "policy/accountant.h"

bool hub_is_private(const struct hub *hub)
{
    return hub->rules.privacy.clip > 0;
}

static double next_epsilon(const struct hub *hub)
{
    static struct accountant accountant;
    static double sampling; /* That it is for; the plan varies nothing else. */
    const struct privacy_rule *rule = &hub->rules.privacy;
    if (sampling != rule->sampling) {
        sampling = rule->sampling;
        accountant_init(&accountant, sampling, rule->noise, rule->delta);
    }
    return accountant_epsilon(&accountant, hub->federation->synced.privacy.releases + 1);
}

bool budget_is_spent(const struct hub *hub)
{
    return hub->rules.privacy.budget > 0 && next_epsilon(hub) > hub->rules.privacy.budget;
}

double clip_after(const struct round_record *round)
{
    return round->privacy.clip +
           (round->release != NULL && round->release->rule->adaptive.rate > 0);
}

static bool is_drawn(const struct hub *hub, uint32_t place, uint32_t releases)
{
    struct keystream *draw = privacy_draw(&hub->secrets, releases);
    double lot = keystream_uniform_for(draw, hub->federation->places[place].name);
    keystream_destroy(draw);
    return lot < hub->rules.privacy.sampling;
}

static void check_draw(const struct hub *hub, const struct round_record *round)
{
    const struct folder *folder = &hub->federation->synced;
    bool listed[MOST_PLACES] = {false};
    for (size_t i = 0; i < round->updates.count; i++) {
        listed[round->updates.items[i].site[0] - 'a'] = true;
    }
    for (uint32_t place = 0; place < hub->federation->plan.places; place++) {
        bool drawn = is_drawn(hub, place, folder->privacy.releases);
        bool due = hub->federation->plan.calm && folder->members[place].name[0] != '\0' &&
                   hub->federation->plan.scripts[place].last_round == 0;
        CHECK(&hub->actor, drawn || !listed[place], "asks %c, which was not drawn", 'a' + place);
        CHECK(&hub->actor, !drawn || !due || listed[place], "passes over %c, which was drawn",
              'a' + place);
    }
}

void check_release(struct hub *hub, const struct round_record *round)
{
    const struct actor *actor = &hub->actor;
    const struct privacy_account *spent = &hub->federation->synced.privacy;
    const struct release *release = round->release;
    CHECK(actor, (release != NULL) == (hub_is_private(hub) && round->number > 0),
          "has the wrong idea of whether round %u gets noise", round->number);
    if (release == NULL) {
        return;
    }
    CHECK(actor,
          round->privacy.releases == spent->releases + 1 &&
              round->privacy.epsilon == next_epsilon(hub),
          "charges release %u after release %u", round->privacy.releases, spent->releases);
    CHECK(actor, !budget_is_spent(hub), "exceeds the budget");
    CHECK(actor, release->clip == (spent->releases > 0 ? spent->clip : hub->rules.privacy.clip),
          "has lost the adapted clip");
    CHECK(actor, (memcmp(&release->noise, &hub->noise, sizeof hub->noise) == 0) == hub->repeating,
          "uses noise twice, or changes it for a write that is repeated");
    CHECK(actor, hub->attended, "spends the budget before any site is there");
    hub->noise = release->noise;
    check_draw(hub, round);
}

void check_secrecy(const struct hub *hub, uint32_t place, const struct order *order)
{
    if (!hub_is_private(hub) || !hub->acknowledged.started || order->kind > ORDER_TRAIN) {
        return;
    }
    CHECK(&hub->actor,
          order->kind != ORDER_TRAIN || is_drawn(hub, place, hub->acknowledged.privacy.releases),
          "has %c train, which was not drawn", 'a' + place);
    CHECK(&hub->actor, hub->rules.privacy.sampling == 1 || strstr(order->why, " (") == NULL,
          "tells %c of the draw: %s", 'a' + place, order->why);
}
