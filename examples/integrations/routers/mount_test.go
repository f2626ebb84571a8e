package routers

import (
	"context"
	"net/http"

	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"
)

// userKey is where the host's login leaves the user, in the request's context.
type userKey struct{}

func userOf(r *http.Request) string {
	user, _ := r.Context().Value(userKey{}).(string)
	return user
}

// These hosts treat the API key as the user's name.
func ginLogin(c *gin.Context) { c.Set("user", c.GetHeader("X-API-Key")) }

func login(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), userKey{}, r.Header.Get("X-API-Key"))))
	})
}

// passUser is needed because what c.Set stores does not reach an http.Handler.
func passUser(c *gin.Context) {
	c.Request = c.Request.WithContext(context.WithValue(c.Request.Context(), userKey{}, c.GetString("user")))
}

func inGin(api, putNetwork http.Handler) http.Handler {
	router := gin.New()
	router.Use(ginLogin, passUser)
	router.PUT("/vms/:id/network", gin.WrapH(putNetwork))
	router.Any("/e2b/*path", gin.WrapH(api))
	return router
}

func inChi(api, putNetwork http.Handler) http.Handler {
	router := chi.NewRouter()
	router.Use(login)
	router.Method(http.MethodPut, "/vms/{id}/network", putNetwork)
	router.Mount("/e2b", api)
	return router
}

func inServeMux(api, putNetwork http.Handler) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("PUT /vms/{id}/network", login(putNetwork))
	mux.Handle("/e2b/", login(api))
	return mux
}
