// A scorer inside a minimal ad server.
//
//	streamer follow ads.map &
//	go run ./adserver ads.map 127.0.0.1:8000
//	curl '127.0.0.1:8000/?country=de'
package main

import (
	"encoding/json"
	"log"
	"net/http"
	"os"

	"streamer-examples/streamer"
)

const slots = 2

type ad struct {
	ID  int     `json:"ad_id"`
	Bid float64 `json:"bid"`
}

var ads = []ad{{7, 0.50}, {9, 0.80}, {12, 0.35}}

func serveAds(model *streamer.Model, response http.ResponseWriter, request *http.Request) {
	page := map[string]string{}
	for name, values := range request.URL.Query() {
		page[name] = values[0]
	}
	auction := map[string]any{"candidates": ads, "context": page, "slots": slots, "reserve": 0.05, "explore": true}
	if user, isKnown := page["user_id"]; isKnown {
		// While traffic is split between models, the key keeps a user with one of them.
		auction["key"] = user
	}
	body, _ := json.Marshal(auction)
	winners, source, err := model.Rank(body, make([]streamer.Winner, slots))
	if err != nil {
		http.Error(response, err.Error(), http.StatusUnprocessableEntity)
		return
	}
	// A real server would now send each winner to the impressions topic, with these same fields.
	shown := []map[string]any{}
	for slot, winner := range winners {
		shown = append(shown, map[string]any{
			"ad_id": ads[winner.Index].ID, "position": slot + 1, "price": winner.Price,
			"model": source.Model, "version": source.Version,
		})
	}
	response.Header().Set("Content-Type", "application/json")
	json.NewEncoder(response).Encode(shown)
}

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: adserver FILE HOST:PORT")
	}
	model, err := streamer.Open(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	http.HandleFunc("/", func(response http.ResponseWriter, request *http.Request) {
		serveAds(model, response, request)
	})
	log.Fatal(http.ListenAndServe(os.Args[2], nil))
}
