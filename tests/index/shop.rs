//! An ordinary app, which knows nothing of nilgate.

use crate::support::shop::Shop;

#[tokio::test]
async fn what_clients_make_is_found_at_once_through_every_fault() {
    let mut shop = Shop::start(20_000).await;
    let slug = shop
        .database
        .column("SELECT slug FROM shop_article WHERE id = 1")
        .await
        .remove(0)
        .replace('é', "%C3%A9");
    for (path, status, reason) in [
        ("/orders/7/".to_owned(), 200, None),
        ("/orders/7.json".into(), 200, None),
        ("/orders/7".into(), 301, None),
        ("/orders/9/".into(), 404, Some("id_absent")),
        ("/orders/seven/".into(), 400, Some("id_malformed")),
        (format!("/articles/{slug}/"), 200, None),
        (format!("/articles/{slug}.json"), 200, None),
    ] {
        let reply = shop.envoy.get(&path).send().await;
        assert_eq!((reply.status, reply.header("x-nilgate-reason")), (status, reason), "{path}");
    }
    assert_eq!(shop.go_through_faults(60).await.refused.get(), 0);
}
